// The one way of polling, which the plain, extended and checked verbs all take. An observer is told
// of each step, under the shard's lock.
#pragma once

#include "preload/verbs/context.hpp"

namespace softhca::preload {

/// The observer of a program that is neither checked nor treated with hostility.
struct UnobservedPoll {
  /// How many completions the program may take, if there are as many.
  static int most_to_take(CompletionQueue& /*cq*/, int room) { return room; }
  static void on_polled(const transport::Completion& /*completion*/, ibv_wc& /*copy*/) {}
  static void on_poll_end(int /*count*/, int /*room*/) {}
};

namespace detail {

template <typename Observer>
int take_completions(CompletionQueue& cq, int room, ibv_wc* completions, Instant* time,
                     Observer& observer) {
  transport::CompletionQueue& queue = cq.object->queue;
  const int most = observer.most_to_take(cq, room);
  const auto take = [&](ibv_wc& copy) {
    const transport::Completion& completion = queue.pop();
    copy = completion.wc;
    if (time != nullptr) *time = completion.time;
    observer.on_polled(completion, copy);
  };
  int count = 0;
  if (most > 0 && !queue.empty()) [[likely]] {
    take(*completions);
    for (count = 1; count < most && !queue.empty(); ++count) take(completions[count]);
  }
  observer.on_poll_end(count, room);
  return count;
}

/// The rest of a poll that has found nothing, or more to do, or that its CQ has left `locked`.
template <typename Observer>
[[gnu::noinline]] int finish_poll(ibv_cq* polled, int room, ibv_wc* completions,
                                  runtime::DeviceShard* locked, Instant* time, Observer observer) {
  using runtime::DataPath;
  CompletionQueue& cq = behind(polled);
  adapter::CqObject& object = *cq.object;
  DataPath& path = cq.device->data_path();
  if (!DataPath::holds(*locked, object)) [[unlikely]] {
    locked->unlock();
    locked = &path.lock(object);
    cq.shard = locked;
    DataPath::begin_poll(*locked, object);
  }
  runtime::DeviceShard& shard = path.finish_poll(*locked, object);
  const int count = take_completions(cq, room, completions, time, observer);
  shard.unlock();
  return count;
}

[[gnu::cold, gnu::noinline]] inline int run_waiting_and_return(int count) {
  AfterUnlock::run_waiting();
  return count;
}

}  // namespace detail

/// Returns how many completions it took. `time` gets that of the last, if it is not null.
template <typename Observer>
int poll_completions(CompletionQueue& cq, int room, ibv_wc* completions, Instant* time,
                     Observer observer) {
  using runtime::DataPath;
  runtime::DeviceShard& shard = DataPath::lock(*cq.shard.load(std::memory_order_relaxed));
  if (DataPath::holds(shard, *cq.object)) [[likely]] {
    DataPath::begin_poll(shard, *cq.object);
    if (room > 0 && !cq.object->queue.empty() && !shard.deferred().any()) [[likely]] {
      const int count = detail::take_completions(cq, room, completions, time, observer);
      DataPath::end_poll(shard);
      return shard.release() ? detail::run_waiting_and_return(count) : count;
    }
  }
  return detail::finish_poll(&cq, room, completions, &shard, time, observer);
}

}  // namespace softhca::preload
