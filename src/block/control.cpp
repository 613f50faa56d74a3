#include "block/control.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "os/control_socket.hpp"
#include "os/socket_names.hpp"
#include "rtrs/text.hpp"
#include "rtrs/thread.hpp"

namespace softhca::block {

ControlThread::ControlThread(Responder respond)
    : respond_{std::move(respond)}, listener_{listen_at(new_block_socket_name())} {
  if (!listener_) throw rtrs::failure_to("create the control socket", errno);
  thread_ = rtrs::start_thread("block-control", [this] { run(); });
}

ControlThread::~ControlThread() {
  is_stopping_ = true;
  shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

void ControlThread::run() const {
  for (;;) {
    pollfd waiting{.fd = listener_.get(), .events = POLLIN};
    poll(&waiting, 1, -1);
    if (is_stopping_) return;
    if (const Descriptor caller = accept_from(listener_)) {
      ControlSocket::serve(caller, [this](auto request, const auto&) { return answer(request); });
    } else if (errno != EACCES) {
      // With no descriptor to spare the caller stays in the queue, and the poll would spin.
      std::this_thread::sleep_for(100ms);
    }
  }
}

std::string ControlThread::answer(std::string_view request) const try {
  const std::size_t space = request.find(' ');
  return '+' +
         respond_(std::string{request.substr(0, space)}, std::string{request.substr(space + 1)});
} catch (const std::exception& error) {
  return std::string{"-"} + error.what();
}

std::optional<Parsed<std::string>> ask(const std::string& socket_name, const std::string& command,
                                       const std::string& argument, Instant deadline) {
  const ControlCall call{socket_name};
  if (!call.is_connected()) return std::nullopt;
  call.send(command + ' ' + argument);
  const auto answer = call.await_answer(deadline);
  if (!answer && answer.error().error == ETIMEDOUT) {
    return tl::unexpected{"process " + std::to_string(call.process()) + " does not answer"};
  }
  if (!answer || answer->empty()) return std::nullopt;
  if (answer->front() != '+') return tl::unexpected{answer->substr(1)};
  return answer->substr(1);
}

}  // namespace softhca::block
