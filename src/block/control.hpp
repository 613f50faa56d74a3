// How `softhca block status` and its kin reach the servers and mappings that are running. A request
// is "COMMAND ARGUMENT". Its answer is '+' and the output, or '-' and an error.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "core/base/quantities.hpp"
#include "os/descriptor.hpp"

namespace softhca::block {

/// Answers on a control socket, one request at a time, for as long as it exists.
class ControlThread {
 public:
  /// Gets a command and its argument, and returns the output. An exception becomes the error.
  using Responder = std::function<std::string(const std::string&, const std::string&)>;

  /// Throws an rtrs::Error.
  explicit ControlThread(Responder respond);
  ~ControlThread();

 private:
  void run() const;
  std::string answer(std::string_view request) const;

  Responder respond_;
  Descriptor listener_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

/// The output or the error, or nothing if the process has gone.
std::optional<Parsed<std::string>> ask(const std::string& socket_name, const std::string& command,
                                       const std::string& argument, Instant deadline);

}  // namespace softhca::block
