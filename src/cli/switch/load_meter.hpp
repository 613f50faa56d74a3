#pragma once

#include <mutex>

#include "core/base/time.hpp"
#include "sim/rail/pace_check.hpp"

namespace softhca::cli {

/// Measures how the scheduler treats the threads of this pid namespace. Reading that from /proc
/// would make the switch late, so it needs a thread of its own.
class LoadMeter {
 public:
  /// Returns once the descriptor `stop` is readable.
  void run(int stop);

  /// Over the last quarter of a second or so. It measures only while it is being asked, so the
  /// first answers are zeros. So are all where the kernel keeps no such statistics.
  sim::ThreadLoad ask();

 private:
  bool is_wanted();

  std::mutex mutex_;
  Instant wanted_until_{};
  sim::ThreadLoad load_;
};

}  // namespace softhca::cli
