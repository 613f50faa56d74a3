// Delivering a packet or destroying an object cannot fail, yet may need a little memory. When the
// heap has none, the library's allocations come from a reserve, and verbs that make objects refuse.
#pragma once

namespace softhca::preload {

bool is_out_of_memory();

}  // namespace softhca::preload
