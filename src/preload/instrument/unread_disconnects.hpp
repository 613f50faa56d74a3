#pragma once

#include "preload/check/checker.hpp"

namespace softhca::preload {

/// Finds a program that has not read that its peer has gone, and so may wait for ever for a
/// receive. Call now and then, with no shard locked.
void look_for_unread_disconnects(check::Checker& checker, Instant now);

}  // namespace softhca::preload
