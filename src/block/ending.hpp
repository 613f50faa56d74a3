#pragma once

#include <functional>
#include <thread>

namespace softhca::block {

/// Makes a signal end the process soon. nbdkit by itself waits until its last client has left.
///
/// The handlers that are installed still run. If this object outlives a signal by a second, it
/// calls `last_words` and exits with status 0. There can be only one.
class Ending {
 public:
  explicit Ending(std::function<void()> last_words);
  ~Ending();

 private:
  std::thread thread_;
};

}  // namespace softhca::block
