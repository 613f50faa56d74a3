#include "runtime/xrc/call_lines.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "os/no_cancel.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {
namespace {

/// If this fails, the other end is told by a hang-up, and so are we.
void send_or_hang_up(const Descriptor& socket, Bytes message) {
  if (send_message(socket, std::array{message}) != 0)
    raw_call(SYS_shutdown, socket.get(), SHUT_RDWR);
}

}  // namespace

CallLines::CallLines(Directory& directory, EventLoop& loop, Handlers handlers)
    : directory_{directory}, loop_{loop}, handlers_{std::move(handlers)} {
  directory.on_message(Topic::kCallLine, [this](const auto& message) { accept(message); });
}

long CallLines::read_from(const Descriptor& socket) {
  std::vector<Descriptor> enclosures;
  const long size = receive_message(socket, buffer_, enclosures);
  return size == -EAGAIN ? -1 : std::max(size, 0L);
}

// ---- Calling ----

bool CallLines::call(adapter::Block block, Message request, Answer answer) {
  const NoCancel guard;
  const std::scoped_lock lock{mutex_};
  Line* line = line_to(block);
  if (line == nullptr) return false;
  if (line->calls.empty()) send_or_hang_up(line->socket, request);
  line->calls.push_back({std::move(request), std::move(answer)});
  return true;
}

CallLines::Line* CallLines::line_to(adapter::Block block) {
  if (const auto known = lines_.find(block); known != lines_.end()) return &known->second;
  const std::shared_ptr<Peer> peer = directory_.reach(block);
  std::array<int, 2> ends{};
  if (!peer || raw_call(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                        ends.data()) != 0) {
    return nullptr;
  }
  Descriptor ours{ends[0]};
  const Descriptor theirs{ends[1]};
  if (!peer->send(Topic::kCallLine, {}, {}, {&theirs, 1})) return nullptr;

  Line& line = lines_[block];
  line.socket = std::move(ours);
  loop_.watch(line.socket, [this, block] { read_answer(block); });
  return &line;
}

void CallLines::read_answer(adapter::Block block) {
  std::unique_lock lock{mutex_};
  Line& line = lines_.at(block);
  const long size = read_from(line.socket);
  if (size < 0) return;

  if (size == 0 || line.calls.empty()) {
    const std::deque<Call> unanswered = std::move(line.calls);
    loop_.forget(line.socket);
    lines_.erase(block);
    lock.unlock();
    for (const Call& call : unanswered) call.answer(std::nullopt);
    return handlers_.on_callee_gone(block);
  }

  const Answer answer = std::move(line.calls.front().answer);
  line.calls.pop_front();
  if (!line.calls.empty()) send_or_hang_up(line.socket, line.calls.front().request);
  lock.unlock();
  answer(Bytes{buffer_}.first(size));
}

// ---- Answering ----

void CallLines::accept(const Directory::Message& message) {
  if (message.enclosures.empty()) return;
  const auto socket = std::make_shared<Descriptor>(
      static_cast<int>(raw_call(SYS_fcntl, message.enclosures.front().get(), F_DUPFD_CLOEXEC, 0)));
  if (!*socket) return;
  loop_.watch(*socket, [this, socket, caller = ++callers_] { read_request(caller, *socket); });
}

void CallLines::read_request(CallerId caller, const Descriptor& socket) {
  const long size = read_from(socket);
  if (size > 0) {
    handlers_.answer(caller, Bytes{buffer_}.first(size),
                     [&](const Message& answer) { send_or_hang_up(socket, answer); });
  } else if (size == 0) {
    loop_.forget(socket);
    handlers_.on_caller_gone(caller);
  }
}

}  // namespace softhca::runtime
