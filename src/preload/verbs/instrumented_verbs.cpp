#include "preload/verbs/instrumented_verbs.hpp"

#include "preload/check/checker.hpp"
#include "preload/hostile/hostile_adapter.hpp"
#include "preload/instrument/queue_call.hpp"
#include "preload/instrument/window_aliases.hpp"
#include "preload/verbs/polling.hpp"
#include "preload/verbs/posting.hpp"

namespace softhca::preload {
namespace {

template <typename Action>
void record_locked(const Instrumentation& instrumentation, Action action) {
  if (check::Checker* checker = instrumentation.checker()) checker->record(action);
}

void publish(const Instrumentation& instrumentation) {
  if (check::Checker* checker = instrumentation.checker()) checker->publish();
}

Result<> require_live(const QueueCall& call, const ObjectHandle& handle, std::string_view kind) {
  if (call.may_proceed()) return {};
  return refuse(EINVAL, refusal::StaleHandle{kind, handle.issued_handle});
}

void trace_post(runtime::RequestTrace& requests, const QueuePair& qp, const ibv_send_wr& wr) {
  const transport::QpContext& context = std::as_const(*qp.object).context();
  const auto opcode = load_unaligned<std::uint32_t>(&wr.opcode);
  const bool is_datagram =
      qp.qp_type == IBV_QPT_UD && (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM);
  requests.on_send(qp, wr, is_datagram ? behind(wr.wr.ud.ah).path : context.path, context.mtu);
}

template <typename Queue>
void trace_post(runtime::RequestTrace& requests, const Queue& queue, const ibv_recv_wr& wr) {
  requests.on_receive(queue, wr);
}

/// A copy of a work request, with the adapter's keys in the place of the program's.
template <typename Request>
class WithAdaptersKeys {
 public:
  WithAdaptersKeys(const Request& original, bool has_buffers, const HostileAdapter& hostile)
      : request_{original} {
    // The queue refuses a list that is too long before it reads any of it.
    if (!has_buffers || static_cast<unsigned>(original.num_sge) > buffers_.size()) return;
    for (int index = 0; index < original.num_sge; ++index) {
      buffers_[index] = original.sg_list[index];
      buffers_[index].lkey = hostile.other_form_of(buffers_[index].lkey);
    }
    request_.sg_list = buffers_.data();
  }

  operator const Request&() const { return request_; }

 private:
  Request request_;
  std::array<ibv_sge, transport::kMaxSges> buffers_;
};

bool has_buffers(const ibv_send_wr& wr) {
  const auto opcode = load_unaligned<std::uint32_t>(&wr.opcode);
  return opcode != IBV_WR_LOCAL_INV && opcode != IBV_WR_BIND_MW && opcode != kWrFlush;
}

bool has_buffers(const ibv_recv_wr& /*wr*/) { return true; }

/// Watches a post to `Queue`: a QueuePair for sends, and the program's QP or SRQ for receives.
template <typename Queue, typename Request>
class PostObserver {
 public:
  PostObserver(Queue& queue, const Request* first) : queue_{queue}, first_{first} {}

  const Request* first() const { return first_; }

  WithAdaptersKeys<Request> translate(const Request& wr) {
    if constexpr (std::is_same_v<Request, ibv_send_wr>) aliases_.before_posting(wr);
    return {wr, has_buffers(wr), instrumentation_.hostile()};
  }

  void on_refusal(const Refusal& refusal) {
    if (const auto* full = std::get_if<refusal::QueueFull>(&refusal.reason)) full_ = *full;
  }

  void on_posted(const Request* end) {
    for (const Request* wr = first_; wr != end; wr = wr->next) {
      if constexpr (std::is_same_v<Request, ibv_send_wr>) {
        hold_ = std::max(hold_, instrumentation_.hostile().on_send(queue_));
      } else {
        HostileAdapter::on_receive(queue_);
      }
    }
    Instrumentation::trace([&](runtime::RequestTrace& requests) {
      for (const Request* wr = first_; wr != end; wr = wr->next) trace_post(requests, queue_, *wr);
    });
    if constexpr (std::is_same_v<Request, ibv_send_wr>) {
      if (check::Checker* checker = instrumentation_.checker()) {
        aliases_.after_posting(*checker, queue_.shard->core().keys());
      }
    }
    record_locked(instrumentation_, [&](check::Records& records) {
      const check::Stack* stack = records.stacks.here();
      if constexpr (std::is_same_v<Request, ibv_send_wr>) {
        for (const Request* wr = first_; wr != end; wr = wr->next)
          records.queues.on_send(queue_, *wr, stack);
        if (full_) records.queues.on_send_queue_full(queue_, *full_, stack);
      } else {
        for (const Request* wr = first_; wr != end; wr = wr->next)
          records.queues.on_receive(&queue_, *wr, stack);
        if (full_) records.queues.on_receive_queue_full(&queue_, *full_, stack);
      }
    });
  }

  bool holds_sends() const { return hold_.has_value(); }
  /// Call once the shard is unlocked.
  void hand_over_held_sends() const {
    if (hold_) instrumentation_.hostile().hold_sends(queue_, *hold_);
  }

 private:
  const Instrumentation& instrumentation_ = *Instrumentation::get();
  Queue& queue_;
  const Request* first_;
  std::optional<refusal::QueueFull> full_;
  WindowAliases aliases_;
  std::optional<Duration> hold_;
};

class PollObserver {
 public:
  explicit PollObserver(CompletionQueue& cq) : cq_{cq}, history_{cq.history} {}

  int most_to_take(CompletionQueue& cq, int room) const {
    return std::min(room, static_cast<int>(instrumentation_.hostile().visible_in(cq)));
  }

  void on_polled(const transport::Completion& completion, ibv_wc& copy) const {
    record_locked(instrumentation_, [&](check::Records& records) {
      records.queues.on_polled(copy, completion.slots);
    });
    Instrumentation::trace(
        [&](runtime::RequestTrace& requests) { requests.on_polled(completion); });
    instrumentation_.hostile().on_polled(cq_, copy);
  }

  void on_poll_end(int count, int room) const {
    ++history_.polls;
    history_.was_found_empty = count < room;
    history_.promised -= std::min<std::uint64_t>(history_.promised, count);
  }

 private:
  const Instrumentation& instrumentation_ = *Instrumentation::get();
  CompletionQueue& cq_;
  PollingHistory& history_;
};

/// Runs `post` if the object is alive, and then shows what the checker has found.
template <typename Request, typename Post>
int post_to(const char* verb, ObjectHandle& handle, std::string_view kind, Request* wr,
            Request** bad_wr, Post post) noexcept {
  int error = 0;
  const int failure = error_number(verb, [&] {
    const QueueCall call{handle};
    return require_live(call, handle, kind).map([&] {
      error = post();
      publish(*Instrumentation::get());
    });
  });
  if (failure != 0 && bad_wr != nullptr) *bad_wr = wr;
  return failure != 0 ? failure : error;
}

template <bool kIsAllOrNone>
int post_observed_sends(const char* verb, QueuePair& pair, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  return post_to(verb, pair, "QP", wr, bad_wr, [&] {
    Instrumentation& instrumentation = *Instrumentation::get();
    for (const ibv_send_wr* one = wr; one != nullptr && pair.qp_type == IBV_QPT_UD;
         one = one->next) {
      ibv_ah* address = one->wr.ud.ah;
      if (address != nullptr && !behind(address).is_live())
        instrumentation.on_dead_object(behind(address));
    }
    PostObserver observer{pair, wr};
    const int error = post_sends<kIsAllOrNone>(verb, pair, wr, bad_wr, observer);
    observer.hand_over_held_sends();
    return error;
  });
}

int instrumented_post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  return post_observed_sends<false>("ibv_post_send", behind(qp), wr, bad_wr);
}

int instrumented_post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  constexpr const char* kVerb = "ibv_post_recv";
  QueuePair& pair = behind(qp);
  return post_to(kVerb, pair, "QP", wr, bad_wr, [&] {
    Instrumentation::get()->hostile().before_receive(*qp);
    return post_receives(kVerb, runtime::DataPath::lock(*pair.shard), *pair.object, wr, bad_wr,
                         PostObserver{*qp, wr});
  });
}

int instrumented_post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  constexpr const char* kVerb = "ibv_post_srq_recv";
  SharedReceiveQueue& shared = behind(srq);
  return post_to(kVerb, shared, "SRQ", wr, bad_wr, [&] {
    Instrumentation::get()->hostile().before_receive(*srq);
    return post_receives(kVerb, shared.device->data_path().lock(*shared.object),
                         shared.object->queue, wr, bad_wr, PostObserver{*srq, wr});
  });
}

int poll_observed(CompletionQueue& cq, int room, ibv_wc* completions, Instant* time) {
  const Instrumentation& instrumentation = *Instrumentation::get();
  const int count = poll_completions(cq, room, completions, time, PollObserver{cq});
  if (count == 0) instrumentation.hostile().on_empty_poll();
  publish(instrumentation);
  return count;
}

int instrumented_poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) noexcept {
  const QueueCall call{behind(cq)};
  if (const auto live = require_live(call, behind(cq), "CQ"); !live) {
    return -refused("ibv_poll_cq", live.error());
  }
  return poll_observed(behind(cq), wanted, completions, nullptr);
}

int instrumented_req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
  CompletionQueue& armed = behind(cq);
  const QueueCall call{armed};
  if (const auto live = require_live(call, armed, "CQ"); !live) {
    return refused("ibv_req_notify_cq", live.error());
  }
  const Instrumentation& instrumentation = *Instrumentation::get();
  instrumentation.hostile().before_arming(armed);
  runtime::DataPath& path = armed.device->data_path();
  {
    const std::scoped_lock lock{std::adopt_lock, path.lock(*armed.object)};
    PollingHistory& history = armed.history;
    const transport::CompletionQueue& queue = armed.object->queue;
    history.wants_only_solicited =
        solicited_only != 0 && (!queue.is_armed() || history.wants_only_solicited);
    history.was_found_empty = false;
    record_locked(instrumentation,
                  [&](check::Records& records) { history.armed = records.stacks.here(); });
  }
  path.arm(*armed.object, solicited_only != 0);
  instrumentation.hostile().release_sends();
  return 0;
}

}  // namespace

int post_instrumented_batch(QueuePair& pair, ibv_send_wr* wr) {
  return post_observed_sends<true>("ibv_wr_complete", pair, wr, nullptr);
}

int poll_instrumented(CompletionQueue& cq, int room, ibv_wc* completions, Instant* time) {
  const QueueCall call{cq};
  return call.may_proceed() ? poll_observed(cq, room, completions, time) : 0;
}

void install_instrumented_verbs(ibv_context_ops& operations) {
  operations.post_send = instrumented_post_send;
  operations.post_recv = instrumented_post_recv;
  operations.post_srq_recv = instrumented_post_srq_recv;
  operations.poll_cq = instrumented_poll_cq;
  operations.req_notify_cq = instrumented_req_notify_cq;
}

}  // namespace softhca::preload
