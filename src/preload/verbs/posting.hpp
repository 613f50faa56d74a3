// The one way of posting, which the plain, extended and checked verbs all take.
//
// An observer is told of each step, under the shard's lock. Otherwise one thread could poll a
// completion before another had recorded its request.
#pragma once

#include <functional>
#include <optional>

#include "preload/verbs/context.hpp"

namespace softhca::preload {

/// The observer of a program that is neither checked nor treated with hostility.
struct Unobserved {
  /// Gives what is posted in the place of `wr`.
  template <typename Request>
  static std::reference_wrapper<const Request> translate(const Request& wr) {
    return wr;
  }
  /// The requests before `end` have been queued.
  template <typename Request>
  static void on_posted(const Request* /*end*/) {}
  /// The start of the list that is being posted.
  static const ibv_send_wr* first() { return nullptr; }
  static void on_refusal(const Refusal& /*refusal*/) {}
  /// Whether the requests are left in the queue, for the observer to send later.
  static bool holds_sends() { return false; }
};

// Whatever is rare is left to a function of its own, which then ends the verb too. The verb thus
// keeps few values across its calls, or has no stack frame at all.
namespace detail {

/// Follows DeviceShard::release() in a post that has succeeded.
[[gnu::cold, gnu::noinline]] inline int finish_post(const char* verb) {
  // A thread that only posts receives would otherwise come here every time.
  guard_this_thread();
  AfterUnlock::run_waiting();
  note_successful_post(verb);
  return 0;
}

[[gnu::noinline]] inline int finish_deferred_post(const char* verb, runtime::DeviceShard& shard) {
  shard.flush_and_unlock();
  note_successful_post(verb);
  return 0;
}

inline int unlock_after_post(const char* verb, runtime::DeviceShard& shard) {
  return shard.release() || preload::has_kept_post() ? finish_post(verb) : 0;
}

/// For a request that is not plain. If it is refused, this ends the verb and returns the errno.
/// `kept` is the number of requests that the queue is then left with, if it is not all.
template <typename Observer>
[[gnu::noinline, gnu::flatten]] int post_other(const char* verb, const ibv_qp* qp, ibv_send_wr* wr,
                                               ibv_send_wr** bad_wr,
                                               std::optional<std::uint32_t> kept,
                                               Observer& observer) {
  const auto& pair = static_cast<const QueuePair&>(*qp);
  const auto posted = pair.object->post_send(observer.translate(*wr));
  if (posted) [[likely]]
    return 0;
  if (bad_wr != nullptr) *bad_wr = wr;
  observer.on_refusal(posted.error());
  if (kept) pair.object->withdraw_sends(pair.object->pending_sends() - *kept);
  observer.on_posted(kept ? observer.first() : wr);
  if (kept || observer.holds_sends()) {
    pair.shard->unlock();
  } else {
    runtime::DataPath::transmit_and_unlock(*pair.shard, *pair.object);
  }
  // Only now, since this may write a report.
  return refused(verb, posted.error());
}

/// The rest of a list of receives, of which the first must be refused or flushed.
template <typename Queue, typename Observer>
[[gnu::cold, gnu::noinline]] int post_other_receives(Queue& queue, ibv_recv_wr* wr,
                                                     ibv_recv_wr** bad_wr,
                                                     runtime::DeviceShard& shard, const char* verb,
                                                     Observer observer) {
  for (; wr != nullptr; wr = wr->next) {
    const auto posted = queue.post_receive(observer.translate(*wr));
    if (posted) continue;
    if (bad_wr != nullptr) *bad_wr = wr;
    observer.on_refusal(posted.error());
    observer.on_posted(wr);
    shard.unlock();
    return refused(verb, posted.error());
  }
  observer.on_posted(wr);
  return unlock_after_post(verb, shard);
}

}  // namespace detail

/// Posts the list at `wr`, and returns 0 or an errno. With `kIsAllOrNone`, a refusal takes back the
/// earlier requests.
template <bool kIsAllOrNone, typename Observer>
int post_sends(const char* verb, const QueuePair& pair, ibv_send_wr* wr, ibv_send_wr** bad_wr,
               Observer&& observer) {
  if (wr == nullptr) [[unlikely]]
    return 0;
  transport::Shard& core = runtime::DataPath::lock(*pair.shard).core();
  transport::QueuePair& qp = *pair.object;
  core.turn_to(qp);

  transport::SendQueue& queue = qp.requester().queue();
  const auto kept = kIsAllOrNone ? std::optional{queue.size()} : std::nullopt;
  for (;; wr = wr->next) {
    if (!queue.takes_plainly(*wr) || !queue.post_plain(observer.translate(*wr))) [[unlikely]] {
      if (const int error = detail::post_other(verb, &pair, wr, bad_wr, kept, observer))
        return error;
    }
    if (wr->next == nullptr) [[likely]]
      break;
  }
  observer.on_posted(wr->next);
  runtime::DeviceShard& shard = *pair.shard;
  if (observer.holds_sends()) return detail::unlock_after_post(verb, shard);

  if (pair.is_signaled_write(*wr)) [[unlikely]]
    shard.on_signaled_write();
  runtime::DataPath::transmit(shard, qp);
  return shard.deferred().any() ? detail::finish_deferred_post(verb, shard)
                                : detail::unlock_after_post(verb, shard);
}

/// The same for receives, to a QP or an SRQ. It unlocks `shard`.
template <typename Queue, typename Observer>
int post_receives(const char* verb, runtime::DeviceShard& shard, Queue& queue, ibv_recv_wr* wr,
                  ibv_recv_wr** bad_wr, Observer observer) {
  for (; wr != nullptr; wr = wr->next) {
    if (!queue.queue_receive(observer.translate(*wr))) [[unlikely]]
      return detail::post_other_receives(queue, wr, bad_wr, shard, verb, observer);
  }
  observer.on_posted(wr);
  return detail::unlock_after_post(verb, shard);
}

}  // namespace softhca::preload
