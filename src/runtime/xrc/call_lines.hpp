#pragma once

#include <deque>

#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

/// Requests to other processes of the host, and their answers. Each caller has a socket of its own
/// to each callee, with one call on it at a time, so a message never finds the socket full.
///
/// Handlers and answers run on the progress thread, with no lock held.
class CallLines {
 public:
  static constexpr std::size_t kLongestMessage = std::size_t{40} * 1024;

  using Message = std::vector<std::uint8_t>;
  /// Given nothing if the callee has gone.
  using Answer = std::function<void(std::optional<Bytes>)>;
  /// Stands for one calling process.
  using CallerId = std::uint64_t;

  using Reply = std::function<void(const Message&)>;

  struct Handlers {
    /// Must reply once, and not with an empty message.
    std::function<void(CallerId, Bytes, const Reply&)> answer;
    std::function<void(CallerId)> on_caller_gone;
    std::function<void(adapter::Block)> on_callee_gone;
  };

  CallLines(Directory& directory, EventLoop& loop, Handlers handlers);

  /// Calls the process that has `block`, after all earlier calls to that block. Never waits.
  /// Returns false, and never answers, if there is no such process.
  bool call(adapter::Block block, Message request, Answer answer);

 private:
  struct Call {
    Message request;
    Answer answer;
  };
  struct Line {
    Descriptor socket;
    /// The first has been sent.
    std::deque<Call> calls;
  };

  Line* line_to(adapter::Block block);
  void read_answer(adapter::Block block);
  void accept(const Directory::Message& message);
  void read_request(CallerId caller, const Descriptor& socket);
  /// Into `buffer_`. Returns the size, 0 at a hang-up, or -1 if nothing has come.
  long read_from(const Descriptor& socket);

  Directory& directory_;
  EventLoop& loop_;
  Handlers handlers_;

  std::mutex mutex_;
  std::map<adapter::Block, Line> lines_;

  // Only the progress thread uses these.
  CallerId callers_ = 0;
  Message buffer_ = Message(kLongestMessage);
};

/// A message made of plain values and bytes.
template <typename... Values>
CallLines::Message compose(Bytes tail, const Values&... values) {
  CallLines::Message message;
  message.reserve((sizeof values + ... + tail.size()));
  for (const Bytes part : {bytes_of(values)..., tail}) {
    message.insert(message.end(), part.begin(), part.end());
  }
  return message;
}

/// Takes a plain value off the front of a message, unless that is too short.
template <typename T>
std::optional<T> take_front(Bytes& message) {
  if (message.size() < sizeof(T)) return std::nullopt;
  return load_unaligned<T>(std::exchange(message, message.subspan(sizeof(T))).data());
}

}  // namespace softhca::runtime
