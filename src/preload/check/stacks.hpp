#pragma once

#include <cstdint>
#include <set>
#include <unordered_map>
#include <vector>

namespace softhca::check {

/// Return addresses, innermost first. Equal stacks are one object, which is never freed.
struct Stack {
  std::vector<std::uintptr_t> addresses;

  bool operator<(const Stack& other) const { return addresses < other.addresses; }
};

/// Takes stack traces cheaply enough to take one for every work request.
///
/// Unwinding costs microseconds, and most programs have no frame pointers. So we unwind once and
/// remember where on the stack each return address lay. A later call at the same depth that finds
/// the same words in the same places has the same callers.
class Stacks {
 public:
  [[gnu::noinline]] const Stack* here();

 private:
  struct Shortcut {
    const Stack* stack;
    std::vector<const std::uintptr_t*> places;

    bool applies() const;
  };

  std::set<Stack> known_;
  /// By the address of here()'s frame, with the latest in front.
  std::unordered_map<const void*, std::vector<Shortcut>> shortcuts_;
};

}  // namespace softhca::check
