#pragma once

#include <set>

#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

/// Requests to other processes of the host, and their answers. Handlers and answers run on the
/// progress thread, with no lock held.
class Rpc {
 public:
  using Message = std::vector<std::uint8_t>;
  /// Given nothing if the callee has gone.
  using Answer = std::function<void(std::optional<Bytes>)>;
  using Reply = std::function<void(const Message&)>;

  struct Handlers {
    /// Must reply once.
    std::function<void(const Directory::Channel& caller, Bytes request, const Reply&)> answer;
    std::function<void(const PeerChannel& caller)> on_caller_gone;
    std::function<void(adapter::Block)> on_callee_gone;
  };

  Rpc(Directory& directory, Handlers handlers);

  /// Calls the process that has `block`, after all earlier calls to that block. It may have to
  /// connect, so no shard may be locked. Returns false, and never answers, if there is no such
  /// process.
  bool call(adapter::Block block, const Message& request, Answer answer);
  /// The same, for a process that has called us. This never waits.
  bool call_back(const Directory::Channel& caller, const Message& request, Answer answer);

 private:
  struct Callee {
    std::set<adapter::Block> blocks;
    /// Oldest first.
    std::deque<Answer> answers;
  };

  bool send_call(PeerChannel& channel, std::optional<adapter::Block> block, const Message& request,
                 Answer answer);
  void take_call(const Directory::Frame& frame) const;
  void take_answer(const Directory::Frame& frame);
  void take_hang_up(const PeerChannel& channel);

  Directory& directory_;
  Handlers handlers_;
  std::mutex mutex_;
  std::map<const PeerChannel*, Callee> callees_;
};

/// A message made of plain values and bytes.
template <typename... Values>
Rpc::Message compose(Bytes tail, const Values&... values) {
  Rpc::Message message;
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
