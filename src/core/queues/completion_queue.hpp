#pragma once

#include <cassert>
#include <cstdint>
#include <unordered_set>

#include "core/base/numbers.hpp"
#include "core/base/time.hpp"
#include "core/base/zeroed_array.hpp"
#include "core/errors/refusal.hpp"
#include "core/queues/listener.hpp"

namespace softhca::transport {

class QueuePair;

/// How far a work queue may be filled. As on hardware, a request keeps its slot until its
/// completion, or a later one of the same queue, has been polled.
struct PostLimit {
  /// The first position that has no slot.
  std::uint32_t end = 0;

  void release(std::uint32_t slots) { end += slots; }
};

/// The result of a post that succeeds. `{}` would also zero the room for a refusal.
inline Result<> accepted() {
  Result<> result;
  return result;
}

struct Completion {
  ibv_wc wc;
  /// Polling this frees `slots` slots of `queue`.
  PostLimit* queue;
  std::uint32_t slots;
  Instant time;
};

class CompletionQueue {
 public:
  /// It may hold more than `capacity`; capacity() tells.
  CompletionQueue(std::uint32_t capacity, bool wants_timestamps, Listener& listener);

  std::uint32_t capacity() const { return capacity_; }
  std::uint32_t size() const { return tail_ - head_ + (tail_ < head_ ? end_ - begin_ : 0); }
  bool empty() const { return tail_ == head_; }
  bool wants_timestamps() const { return wants_timestamps_; }
  /// For a trace, which wants the time of every completion.
  void keep_timestamps() {
    wants_timestamps_ = true;
    update_quiet_end();
  }

  /// The place for the next completion, to be filled in and then committed. There is always one,
  /// even in a full queue.
  Completion& next() { return *tail_; }

  /// Returns false if the completion is lost because the queue is, or has ever been, overrun.
  [[nodiscard]] bool commit(bool solicited);

  /// Returns false, with nothing changed, if there may be more to do than count it: the queue is
  /// full, overrun or armed, wants timestamps, or has come to the end of its array.
  [[nodiscard]] bool commit_quietly() {
    if (tail_ >= quiet_end_) return false;
    ++tail_;
    return true;
  }

  /// Takes the oldest completion, which stays valid until the next is added.
  const Completion& pop() {
    assert(!empty());
    const Completion& completion = *head_;
    head_ = after(head_);
    completion.queue->release(completion.slots);
    return completion;
  }

  void arm(bool solicited_only);
  bool is_armed() const { return armed_ != Armed::kNo; }

  Result<> resize(std::uint32_t capacity);
  /// Gives up the room beyond `capacity`, which is what was asked for.
  void trim(std::uint32_t capacity);

  /// Drops the completions of a queue pair that is being reset or destroyed.
  void purge(Qpn qp);
  /// Drops the completions of a work queue that is being destroyed.
  void purge(const PostLimit& queue);

  /// From now on a completion that finds the queue full is lost, and nothing fails.
  void ignore_overruns() { ignores_overruns_ = true; }

  /// After a failed commit: raises CQ_ERR, unless that is ignored or has been done before. Returns
  /// whether it did.
  bool declare_overrun();
  /// Raises CQ_ERR, after which the queue takes no completion, as if it had overrun.
  void enter_error();
  bool is_overrun() const { return overrun_; }

  /// The queue pairs that feed this queue, and so fail with it.
  std::unordered_set<QueuePair*>& users() { return users_; }

 private:
  enum class Armed : std::uint8_t { kNo, kForSolicited, kForAny };

  Completion* after(Completion* entry) const {
    if (entry + 1 == end_) [[unlikely]]
      return begin_;
    return entry + 1;
  }
  void replace_array(std::uint32_t capacity);
  void update_quiet_end();
  template <typename Predicate>
  void purge_if(Predicate is_unwanted);

  Completion* head_ = nullptr;
  Completion* tail_ = nullptr;
  /// The entries from `tail_` up to here can be committed quietly.
  Completion* quiet_end_ = nullptr;
  Completion* end_ = nullptr;
  Completion* begin_ = nullptr;
  std::uint32_t capacity_ = 0;
  Armed armed_ = Armed::kNo;
  bool overrun_ = false;
  bool wants_timestamps_;
  bool ignores_overruns_ = false;
  ZeroedArray<Completion> entries_{0};
  Listener& listener_;
  std::unordered_set<QueuePair*> users_;
};

}  // namespace softhca::transport
