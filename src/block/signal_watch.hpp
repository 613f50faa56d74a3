#pragma once

#include <functional>
#include <thread>

namespace softhca::block {

/// Makes a signal end the process soon. nbdkit by itself waits until its last client has left.
///
/// The handlers that are installed still run. If this object outlives a signal by a second, it
/// calls `clean_up` and exits with status 0. There can be only one.
class SignalWatch {
 public:
  explicit SignalWatch(std::function<void()> clean_up);
  ~SignalWatch();

 private:
  std::thread thread_;
};

}  // namespace softhca::block
