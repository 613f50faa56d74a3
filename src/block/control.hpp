// How `softhca block status` and its kin reach the servers and mappings that are running.
//
// Each listens on an abstract Unix socket, which vanishes with its process and is seen only in its
// network namespace. Both ends check that the other is the same user.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "rtrs/file_descriptor.hpp"

namespace softhca::block {

struct Answer {
  bool succeeded = true;
  /// The output, or else the error.
  std::string text;
};

class ControlSocket {
 public:
  /// Gets a command and its argument, and returns the output. May throw.
  using Responder = std::function<std::string(const std::string&, const std::string&)>;

  /// Answers on a thread of its own. Throws an rtrs::Error.
  explicit ControlSocket(Responder respond);
  ~ControlSocket();

 private:
  void serve() const;

  Responder respond_;
  rtrs::FileDescriptor listener_;
  std::thread thread_;
};

/// How the names of this user's control sockets begin.
std::string control_socket_prefix();

/// Returns nothing if the process has gone. `patience_s` is in seconds; 0 waits for ever.
std::optional<Answer> ask(const std::string& socket_name, const std::string& command,
                          const std::string& argument, int patience_s);

}  // namespace softhca::block
