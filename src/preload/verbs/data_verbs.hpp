// The verbs that programs call through the context's table, straight from inline functions.
#pragma once

#include "core/base/verbs.hpp"

namespace softhca::preload {

void install_data_verbs(ibv_context_ops& operations);

}  // namespace softhca::preload
