// The ibv_start_poll() way of polling: a program steps through completions, and reads the fields
// that it wants of each.
#pragma once

#include "core/base/verbs.hpp"

namespace softhca::preload {

void install_extended_polling(ibv_cq_ex& table);

}  // namespace softhca::preload
