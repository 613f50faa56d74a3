#include "runtime/directory/rpc.hpp"

#include <sys/socket.h>

#include "os/after_unlock.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {

Rpc::Rpc(Directory& directory, Handlers handlers)
    : directory_{directory}, handlers_{std::move(handlers)} {
  directory.on_frame(Topic::kCall, std::bind_front(&Rpc::take_call, this));
  directory.on_frame(Topic::kAnswer, std::bind_front(&Rpc::take_answer, this));
  directory.on_hang_up(std::bind_front(&Rpc::take_hang_up, this));
}

bool Rpc::call(adapter::Block block, const Message& request, Answer answer) {
  assert(!AfterUnlock::is_shard_locked());
  const Directory::Channel channel = directory_.reach(block).value_or(nullptr);
  return channel && send_call(*channel, block, request, std::move(answer));
}

bool Rpc::call_back(const Directory::Channel& caller, const Message& request, Answer answer) {
  return send_call(*caller, std::nullopt, request, std::move(answer));
}

bool Rpc::send_call(PeerChannel& channel, std::optional<adapter::Block> block,
                    const Message& request, Answer answer) {
  const std::scoped_lock lock{mutex_};
  // A channel is marked before take_hang_up() runs, so no answer is added behind its back.
  if (channel.is_gone()) return false;
  if (channel.send(Topic::kCall, request) != 0) return false;
  Callee& callee = callees_[&channel];
  if (block) callee.blocks.insert(*block);
  callee.answers.push_back(std::move(answer));
  return true;
}

void Rpc::take_call(const Directory::Frame& frame) const {
  handlers_.answer(frame.sender, frame.body, [&](const Message& answer) {
    // Later answers would be taken for this one.
    const int error = frame.sender->send(Topic::kAnswer, answer);
    if (error != 0) raw_call(SYS_shutdown, frame.sender->socket().get(), SHUT_RDWR);
  });
}

void Rpc::take_answer(const Directory::Frame& frame) {
  std::unique_lock lock{mutex_};
  const auto callee = callees_.find(frame.sender.get());
  if (callee == callees_.end() || callee->second.answers.empty()) return;
  const Answer answer = std::move(callee->second.answers.front());
  callee->second.answers.pop_front();
  lock.unlock();
  answer(frame.body);
}

void Rpc::take_hang_up(const PeerChannel& channel) {
  std::unique_lock lock{mutex_};
  const auto callee = callees_.extract(&channel);
  lock.unlock();
  if (callee) {
    for (const Answer& answer : callee.mapped().answers) answer(std::nullopt);
    for (const adapter::Block block : callee.mapped().blocks) handlers_.on_callee_gone(block);
  }
  handlers_.on_caller_gone(channel);
}

}  // namespace softhca::runtime
