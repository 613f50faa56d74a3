#include "core/queues/completion_queue.hpp"

#include <algorithm>
#include <bit>

namespace softhca::transport {

CompletionQueue::CompletionQueue(std::uint32_t capacity, bool wants_timestamps, Listener& listener)
    : wants_timestamps_{wants_timestamps}, listener_{listener} {
  replace_array(capacity);
}

/// Adapters round the size up to a power of two, and keep one entry free.
void CompletionQueue::replace_array(std::uint32_t capacity) {
  const std::uint32_t count = std::bit_ceil(capacity + 1);
  ZeroedArray<Completion> entries{count};
  Completion* tail = &entries[0];
  for (Completion* entry = head_; entry != tail_; entry = after(entry)) *tail++ = *entry;
  entries_ = std::move(entries);
  head_ = begin_ = &entries_[0];
  tail_ = tail;
  end_ = begin_ + count;
  trim(count - 1);
}

void CompletionQueue::update_quiet_end() {
  const bool has_effects = is_armed() || overrun_ || wants_timestamps_;
  const std::ptrdiff_t room = std::min<std::ptrdiff_t>(capacity_ - size(), end_ - tail_ - 1);
  quiet_end_ = has_effects ? begin_ : tail_ + room;
}

bool CompletionQueue::commit(bool solicited) {
  assert(size() <= capacity_);
  if (size() == capacity_ || overrun_) return false;
  tail_ = after(tail_);
  const bool has_event = armed_ == Armed::kForAny || (armed_ == Armed::kForSolicited && solicited);
  if (has_event) armed_ = Armed::kNo;
  update_quiet_end();
  if (has_event) listener_.on_completion_event();
  return true;
}

void CompletionQueue::arm(bool solicited_only) {
  // Asking for solicited events does not narrow an earlier request for all.
  armed_ = std::max(armed_, solicited_only ? Armed::kForSolicited : Armed::kForAny);
  update_quiet_end();
}

void CompletionQueue::trim(std::uint32_t capacity) {
  capacity_ = capacity;
  update_quiet_end();
}

Result<> CompletionQueue::resize(std::uint32_t capacity) {
  if (capacity < size()) return bad_value("cqe", capacity, "the CQ holds more entries than that");
  replace_array(capacity);
  return {};
}

void CompletionQueue::purge(Qpn qp) {
  purge_if([&](const Completion& completion) { return completion.wc.qp_num == qp.value(); });
}

void CompletionQueue::purge(const PostLimit& queue) {
  purge_if([&](const Completion& completion) { return completion.queue == &queue; });
}

template <typename Predicate>
void CompletionQueue::purge_if(Predicate is_unwanted) {
  Completion* kept = head_;
  for (Completion* entry = head_; entry != tail_; entry = after(entry)) {
    if (is_unwanted(*entry)) {
      entry->queue->release(entry->slots);
    } else {
      *kept = *entry;
      kept = after(kept);
    }
  }
  tail_ = kept;
  update_quiet_end();
}

bool CompletionQueue::declare_overrun() {
  // Nobody will poll the lost completion, and a shared receive queue outlives this one.
  next().queue->release(next().slots);
  if (ignores_overruns_ || overrun_) return false;
  enter_error();
  return true;
}

void CompletionQueue::enter_error() {
  if (overrun_) return;
  overrun_ = true;
  update_quiet_end();
  listener_.on_async_event(IBV_EVENT_CQ_ERR);
}

}  // namespace softhca::transport
