#include "block/control.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <random>

#include "rtrs/text.hpp"
#include "rtrs/thread.hpp"

namespace softhca::block {
namespace {

/// Calls bind() or connect() with the abstract address `name`.
bool attach(int (*call)(int, const sockaddr*, socklen_t), int socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

void set_patience(int socket, int seconds) {
  const timeval limit{.tv_sec = seconds};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

void say(int socket, const std::string& text) {
  send(socket, text.data(), text.size(), MSG_NOSIGNAL);
  shutdown(socket, SHUT_WR);
}

/// Everything up to the peer's end of file, or nothing after an error.
std::optional<std::string> hear(int socket) {
  std::string text;
  for (char piece[4096];;) {
    const ssize_t count = recv(socket, piece, sizeof piece, 0);
    if (count < 0) return std::nullopt;
    if (count == 0) return text;
    text.append(piece, count);
  }
}

}  // namespace

/// The digit is the version of the conversation: "COMMAND ARGUMENT" one way; then '+' and the
/// output, or '-' and an error, the other.
std::string control_socket_prefix() { return "softhca-block1/" + std::to_string(geteuid()) + "/"; }

ControlSocket::ControlSocket(Responder respond)
    : respond_{std::move(respond)}, listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)} {
  const std::string name = control_socket_prefix() + std::to_string(getpid()) + "-" +
                           std::to_string(std::random_device{}());
  if (!listener_ || !attach(bind, listener_.get(), name) || listen(listener_.get(), 16) != 0) {
    const int error = errno;
    throw rtrs::failure_to("create the control socket", error);
  }
  thread_ = rtrs::start_thread("block-control", [this] { serve(); });
}

ControlSocket::~ControlSocket() {
  shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

void ControlSocket::serve() const {
  for (;;) {
    // A waiting accept() holds on to the lowest free descriptor. That could be 0, which nbdkit
    // closes and expects to get again.
    pollfd waiting{.fd = listener_.get(), .events = POLLIN};
    poll(&waiting, 1, -1);
    const rtrs::FileDescriptor caller{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (!caller) {
      if (errno == EINVAL) return;  // The listener was shut down.
      std::this_thread::sleep_for(std::chrono::milliseconds{100});
      continue;
    }
    set_patience(caller.get(), 2);
    const auto request = is_same_user(caller.get()) ? hear(caller.get()) : std::nullopt;
    if (!request) continue;
    const std::size_t space = request->find(' ');
    if (space == std::string::npos) continue;
    try {
      say(caller.get(), "+" + respond_(request->substr(0, space), request->substr(space + 1)));
    } catch (const std::exception& error) {
      say(caller.get(), std::string{"-"} + error.what());
    }
  }
}

std::optional<Answer> ask(const std::string& socket_name, const std::string& command,
                          const std::string& argument, int patience_s) {
  const rtrs::FileDescriptor peer{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  set_patience(peer.get(), patience_s);
  if (!attach(connect, peer.get(), socket_name) || !is_same_user(peer.get())) return std::nullopt;
  say(peer.get(), command + " " + argument);
  const auto text = hear(peer.get());
  if (!text && errno == EAGAIN) {
    const std::string process = socket_name.substr(control_socket_prefix().size());
    return Answer{false, "process " + process.substr(0, process.find('-')) + " does not answer"};
  }
  if (!text || text->empty()) return std::nullopt;
  return Answer{text->front() == '+', text->substr(1)};
}

}  // namespace softhca::block
