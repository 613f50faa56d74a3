#pragma once

#include <algorithm>
#include <cstdint>

namespace softhca {

/// For a wait that pays only if it is short: after each vain one, more and more are sat out.
class Backoff {
 public:
  bool should_try() {
    if (turns_to_skip_ == 0) return true;
    --turns_to_skip_;
    return false;
  }

  void on_outcome(bool has_paid) {
    constexpr std::uint32_t kMostMisses = 10;
    misses_ = has_paid ? 0 : std::min(misses_ + 1, kMostMisses);
    turns_to_skip_ = (1U << misses_) / 4;
  }

 private:
  std::uint32_t misses_ = 0;
  std::uint32_t turns_to_skip_ = 0;
};

}  // namespace softhca
