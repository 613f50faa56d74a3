#include "runtime/observe/control_socket.hpp"

#include <poll.h>

#include "os/local_socket.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {
namespace {

constexpr int kPatienceMilliseconds = 10'000;

bool becomes_writable(const Descriptor& connection) {
  pollfd writable{.fd = connection.get(), .events = POLLOUT};
  return poll(&writable, 1, kPatienceMilliseconds) == 1;
}

void send_answer(const Descriptor& connection, ControlReply ending, std::string_view answer) {
  Bytes rest{reinterpret_cast<const std::uint8_t*>(answer.data()), answer.size()};
  while (!rest.empty()) {
    const Bytes piece = rest.first(std::min(rest.size(), kLongestControlPiece));
    const ControlReply reply = piece.size() == rest.size() ? ending : ControlReply::kMoreFollows;
    const int error = send_message(connection, std::array{bytes_of(reply), piece});
    if (error == 0) {
      rest = rest.subspan(piece.size());
    } else if (error != EAGAIN || !becomes_writable(connection)) {
      return;
    }
  }
}

}  // namespace

Result<> ControlSocket::listen(const std::string& name) {
  listener_ = listen_at(name);
  if (!listener_) return system_error("listen for softhca ps");
  loop_.accept(listener_, [this](Descriptor connection) {
    // If there is no thread for it, the caller sees a hang-up.
    start_own_thread(
        "softhca-control",
        [this, kept = std::make_shared<Descriptor>(std::move(connection))] { serve(*kept); });
  });
  return {};
}

void ControlSocket::serve(const Descriptor& connection) const try {
  pollfd readable{.fd = connection.get(), .events = POLLIN};
  poll(&readable, 1, kPatienceMilliseconds);
  std::array<std::uint8_t, 4096> request{};
  std::vector<Descriptor> ignored;
  const long size = receive_message(connection, request, ignored);
  // A caller that has given up on a stopped process has told its user that nothing was done.
  if (size <= 0 || (readable.revents & POLLHUP) != 0) return;

  const std::string answer =
      answerer_({reinterpret_cast<const char*>(request.data()), static_cast<std::size_t>(size)},
                std::bind_front(send_answer, std::cref(connection), ControlReply::kProvisional));
  send_answer(connection, ControlReply::kFinal, answer);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the caller sees a hang-up
}

}  // namespace softhca::runtime
