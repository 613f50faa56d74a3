// Delivering a packet or destroying an object cannot fail, yet may need a little memory. When the
// heap has none, the library's allocations come from a reserve, and verbs that make objects refuse.
#pragma once

#include <new>

#include "core/errors/refusal.hpp"

namespace softhca::preload {

bool is_out_of_memory();

/// Runs a verb's body so that nothing is thrown at the program.
template <typename Body>
auto attempt(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM, refusal::SystemError{"allocate memory"});
  }
}

/// For work whose failure nobody can be told of.
template <typename Action>
void if_memory_allows(Action action) noexcept {
  try {
    action();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace softhca::preload
