#include "preload/verbs/instrumented_verbs.hpp"

#include "preload/check/checker.hpp"
#include "preload/hostile/hostile_adapter.hpp"

// The checker hears of each request and completion under the shard's lock. Otherwise one thread
// could poll a completion before another had recorded its request.

namespace softhca::preload {
namespace {

template <typename Action>
void record_locked(const Instrumentation& instrumentation, Action action) {
  if (check::Checker* checker = instrumentation.checker()) checker->record(action);
}

void publish(const Instrumentation& instrumentation) {
  if (check::Checker* checker = instrumentation.checker()) checker->publish();
}

Result<> require_live(const ObjectHandle& handle, std::string_view kind) {
  if (handle.is_live()) return {};
  Instrumentation::get()->on_dead_object(handle);
  return refuse(EINVAL, refusal::StaleHandle{kind, handle.issued_handle});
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

  const Request& get() const { return request_; }

 private:
  Request request_;
  std::array<ibv_sge, transport::kMaxSges> buffers_;
};

bool has_buffers(const ibv_send_wr& wr) {
  const auto opcode = load_unaligned<std::uint32_t>(&wr.opcode);
  return opcode != IBV_WR_LOCAL_INV && opcode != IBV_WR_BIND_MW && opcode != kWrFlush;
}

const refusal::QueueFull* as_full_queue(const Result<>& outcome) {
  return outcome ? nullptr : std::get_if<refusal::QueueFull>(&outcome.error().reason);
}

int instrumented_post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  const int error =
      error_number("ibv_post_send", [&] { return post_instrumented(behind(qp), wr, false); });
  if (error != 0 && bad_wr != nullptr) *bad_wr = wr;
  return error;
}

/// Posts a list with `post`, and unlocks the shard. `queue` is the QP or the SRQ.
template <typename Post>
Result<> post_instrumented_receives(const void* queue, runtime::DeviceShard& shard,
                                    ibv_recv_wr*& wr, Post post) {
  const Instrumentation& instrumentation = *Instrumentation::get();
  const ibv_recv_wr* const first = wr;
  Result<> outcome;
  for (; wr != nullptr; wr = wr->next) {
    outcome = post(WithAdaptersKeys{*wr, true, instrumentation.hostile()}.get());
    if (!outcome) break;
  }
  record_locked(instrumentation, [&](check::Records& records) {
    const check::Stack* stack = records.stacks.here();
    for (const ibv_recv_wr* posted = first; posted != wr; posted = posted->next) {
      records.queues.on_receive(queue, *posted, stack);
    }
    if (const auto* full = as_full_queue(outcome)) {
      records.queues.on_receive_queue_full(queue, *full, stack);
    }
  });
  shard.unlock();
  publish(instrumentation);
  return outcome;
}

int instrumented_post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  const QueuePair& pair = behind(qp);
  const int error = error_number("ibv_post_recv", [&]() -> Result<> {
    SOFTHCA_TRY(require_live(pair, "QP"));
    return post_instrumented_receives(
        qp, pair.device->data_path().lock(pair.object->number()), wr,
        [&](const ibv_recv_wr& one) { return pair.object->post_receive(one); });
  });
  if (error != 0 && bad_wr != nullptr) *bad_wr = wr;
  return error;
}

int instrumented_post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  const SharedReceiveQueue& shared = behind(srq);
  const int error = error_number("ibv_post_srq_recv", [&]() -> Result<> {
    SOFTHCA_TRY(require_live(shared, "SRQ"));
    return post_instrumented_receives(
        srq, shared.device->data_path().lock(*shared.object), wr,
        [&](const ibv_recv_wr& one) { return shared.object->queue.post(one); });
  });
  if (error != 0 && bad_wr != nullptr) *bad_wr = wr;
  return error;
}

int instrumented_poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) noexcept {
  if (const auto live = require_live(behind(cq), "CQ"); !live) {
    return -refused("ibv_poll_cq", live.error());
  }
  Instant unused;
  const std::span room{completions, static_cast<std::size_t>(std::max(wanted, 0))};
  return static_cast<int>(poll_instrumented(behind(cq), room, unused));
}

int instrumented_req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
  CompletionQueue& armed = behind(cq);
  if (const auto live = require_live(armed, "CQ"); !live) {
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
  armed.arm(solicited_only != 0);
  return 0;
}

}  // namespace

Result<> post_instrumented(QueuePair& pair, ibv_send_wr*& wr, bool is_all_or_none) {
  SOFTHCA_TRY(require_live(pair, "QP"));
  Instrumentation& instrumentation = *Instrumentation::get();
  for (const ibv_send_wr* one = wr; one != nullptr && pair.qp_type == IBV_QPT_UD; one = one->next) {
    ibv_ah* address = one->wr.ud.ah;
    if (address != nullptr && !behind(address).is_live())
      instrumentation.on_dead_object(behind(address));
  }

  HostileAdapter& hostile = instrumentation.hostile();
  runtime::DataPath& path = pair.device->data_path();
  runtime::DeviceShard& shard = path.lock(pair.object->number());
  const ibv_send_wr* const first = wr;
  std::uint32_t count = 0;
  bool ends_with_write = false;
  Result<> outcome;
  for (; wr != nullptr; wr = wr->next) {
    outcome = pair.object->post_send(WithAdaptersKeys{*wr, has_buffers(*wr), hostile}.get());
    if (!outcome) break;
    ++count;
    ends_with_write = pair.is_signaled_write(*wr);
  }
  if (!outcome && is_all_or_none) pair.object->withdraw_sends(std::exchange(count, 0));

  record_locked(instrumentation, [&](check::Records& records) {
    const check::Stack* stack = records.stacks.here();
    for (const ibv_send_wr* posted = first; count != 0 && posted != wr; posted = posted->next) {
      records.queues.on_send(pair, *posted, stack);
    }
    if (const auto* full = as_full_queue(outcome)) {
      records.queues.on_send_queue_full(pair, *full, stack);
    }
  });
  if (count != 0 && !hostile.reads_late()) {
    path.transmit_and_unlock(shard, *pair.object, ends_with_write);
  } else {
    shard.unlock();
    if (count != 0) hostile.hold_sends(pair);
  }
  publish(instrumentation);
  return outcome;
}

std::size_t poll_instrumented(CompletionQueue& cq, std::span<ibv_wc> completions, Instant& time) {
  const Instrumentation& instrumentation = *Instrumentation::get();
  HostileAdapter& hostile = instrumentation.hostile();
  runtime::DeviceShard& shard = cq.device->data_path().poll(*cq.object);
  const std::size_t count = std::min<std::size_t>(completions.size(), hostile.visible_in(cq));
  for (ibv_wc& wc : completions.first(count)) {
    const transport::Completion& completion = cq.object->queue.pop();
    wc = completion.wc;
    time = completion.time;
    record_locked(instrumentation,
                  [&](check::Records& records) { records.queues.on_polled(wc, completion.slots); });
    hostile.scramble(wc);
  }
  PollingHistory& history = cq.history;
  ++history.polls;
  history.was_found_empty = count < completions.size();
  history.promised -= std::min<std::uint64_t>(history.promised, count);
  shard.unlock();

  if (count == 0) hostile.release_sends();
  publish(instrumentation);
  return count;
}

void install_instrumented_verbs(ibv_context_ops& operations) {
  operations.post_send = instrumented_post_send;
  operations.post_recv = instrumented_post_recv;
  operations.post_srq_recv = instrumented_post_srq_recv;
  operations.poll_cq = instrumented_poll_cq;
  operations.req_notify_cq = instrumented_req_notify_cq;
}

}  // namespace softhca::preload
