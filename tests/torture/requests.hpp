#pragma once

#include "torture/endpoint.hpp"

namespace softhca::torture {

/// Invents a send request that suits the QP, tells the models of both ends, and queues it. It may
/// hold a deliberate mistake. Does nothing if a queue is full.
void post_any_request(Endpoint& sender);

/// Deregisters the region of an outstanding request, if one has a region of its own.
void revoke_any_buffer(Endpoint& sender);

}  // namespace softhca::torture
