#include "preload/watch/watched_verbs.hpp"

#include "preload/check/checker.hpp"
#include "preload/watch/adversary.hpp"

// The checker hears of each request and completion under the lane's lock. Otherwise one thread
// could poll a completion before another had recorded its request.

namespace softhca::preload {
namespace {

template <typename Action>
void record_locked(const Watcher& watcher, Action action) {
  if (check::Checker* checker = watcher.checker()) checker->record(action);
}

void publish(const Watcher& watcher) {
  if (check::Checker* checker = watcher.checker()) checker->publish();
}

Result<> require_live(const Tie& tie, std::string_view kind) {
  if (tie.is_live()) return {};
  Watcher::get()->on_dead_object(tie);
  return refuse(EINVAL, refusal::StaleHandle{kind, tie.issued_handle});
}

/// A copy of a work request, with the adapter's keys in the place of the program's.
template <typename Request>
class WithAdaptersKeys {
 public:
  WithAdaptersKeys(const Request& original, bool has_buffers, const Adversary& adversary)
      : request_{original} {
    // The queue refuses a list that is too long before it reads any of it.
    if (!has_buffers || static_cast<unsigned>(original.num_sge) > buffers_.size()) return;
    for (int index = 0; index < original.num_sge; ++index) {
      buffers_[index] = original.sg_list[index];
      buffers_[index].lkey = adversary.other_form_of(buffers_[index].lkey);
    }
    request_.sg_list = buffers_.data();
  }

  const Request& get() const { return request_; }

 private:
  Request request_;
  std::array<ibv_sge, transport::kMaxBuffersPerRequest> buffers_;
};

bool has_buffers(const ibv_send_wr& wr) {
  const auto opcode = load_unaligned<std::uint32_t>(&wr.opcode);
  return opcode != IBV_WR_LOCAL_INV && opcode != IBV_WR_BIND_MW && opcode != kWrFlush;
}

const refusal::QueueFull* as_full_queue(const Result<>& outcome) {
  return outcome ? nullptr : std::get_if<refusal::QueueFull>(&outcome.error().reason);
}

int watched_post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  const int error =
      error_number("ibv_post_send", [&] { return post_watched(behind(qp), wr, false); });
  if (error != 0 && bad_wr != nullptr) *bad_wr = wr;
  return error;
}

/// Posts a list with `post`, and unlocks the lane. `queue` is the QP or the SRQ.
template <typename Post>
Result<> post_watched_receives(const void* queue, runtime::Lane& lane, ibv_recv_wr*& wr,
                               Post post) {
  const Watcher& watcher = *Watcher::get();
  const ibv_recv_wr* const first = wr;
  Result<> outcome;
  while (wr != nullptr &&
         (outcome = post(WithAdaptersKeys{*wr, true, watcher.adversary()}.get()))) {
    wr = wr->next;
  }
  record_locked(watcher, [&](check::Ledger& ledger) {
    const check::Stack* stack = ledger.stacks.here();
    for (const ibv_recv_wr* posted = first; posted != wr; posted = posted->next) {
      ledger.queues.on_receive(queue, *posted, stack);
    }
    if (const auto* full = as_full_queue(outcome)) {
      ledger.queues.on_receive_queue_full(queue, *full, stack);
    }
  });
  lane.unlock();
  publish(watcher);
  return outcome;
}

int watched_post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  const QueuePair& pair = behind(qp);
  const int error = error_number("ibv_post_recv", [&]() -> Result<> {
    SOFTHCA_TRY(require_live(pair, "QP"));
    return post_watched_receives(
        qp, pair.device->data_path().lock(pair.object->number()), wr,
        [&](const ibv_recv_wr& one) { return pair.object->post_receive(one); });
  });
  if (error != 0 && bad_wr != nullptr) *bad_wr = wr;
  return error;
}

int watched_post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  const SharedReceiveQueue& shared = behind(srq);
  const int error = error_number("ibv_post_srq_recv", [&]() -> Result<> {
    SOFTHCA_TRY(require_live(shared, "SRQ"));
    return post_watched_receives(
        srq, shared.device->data_path().lock(*shared.object), wr,
        [&](const ibv_recv_wr& one) { return shared.object->queue.post(one); });
  });
  if (error != 0 && bad_wr != nullptr) *bad_wr = wr;
  return error;
}

int watched_poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) noexcept {
  if (const auto live = require_live(behind(cq), "CQ"); !live) {
    return -refused("ibv_poll_cq", live.error());
  }
  Instant unused;
  const std::span room{completions, static_cast<std::size_t>(std::max(wanted, 0))};
  return static_cast<int>(poll_watched(behind(cq), room, unused));
}

int watched_req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
  CompletionQueue& armed = behind(cq);
  if (const auto live = require_live(armed, "CQ"); !live) {
    return refused("ibv_req_notify_cq", live.error());
  }
  const Watcher& watcher = *Watcher::get();
  watcher.adversary().before_arming(armed);
  runtime::DataPath& path = armed.device->data_path();
  {
    const std::scoped_lock lock{std::adopt_lock, path.lock(*armed.object)};
    PollingHistory& history = armed.history;
    const transport::CompletionQueue& queue = armed.object->queue;
    history.wants_only_solicited =
        solicited_only != 0 && (!queue.is_armed() || history.wants_only_solicited);
    history.was_found_empty = false;
    record_locked(watcher, [&](check::Ledger& ledger) { history.armed = ledger.stacks.here(); });
  }
  path.arm(*armed.object, solicited_only != 0);
  return 0;
}

}  // namespace

Result<> post_watched(QueuePair& pair, ibv_send_wr*& wr, bool is_all_or_none) {
  SOFTHCA_TRY(require_live(pair, "QP"));
  Watcher& watcher = *Watcher::get();
  for (const ibv_send_wr* one = wr; one != nullptr && pair.qp_type == IBV_QPT_UD; one = one->next) {
    ibv_ah* address = one->wr.ud.ah;
    if (address != nullptr && !behind(address).is_live()) watcher.on_dead_object(behind(address));
  }

  Adversary& adversary = watcher.adversary();
  runtime::DataPath& path = pair.device->data_path();
  runtime::Lane& lane = path.lock(pair.object->number());
  const ibv_send_wr* const first = wr;
  std::uint32_t count = 0;
  bool ends_with_write = false;
  Result<> outcome;
  for (; wr != nullptr; wr = wr->next, ++count) {
    outcome = pair.object->post_send(WithAdaptersKeys{*wr, has_buffers(*wr), adversary}.get());
    if (!outcome) break;
    ends_with_write = wr->opcode == IBV_WR_RDMA_WRITE;
  }
  if (!outcome && is_all_or_none) pair.object->withdraw_sends(std::exchange(count, 0));

  record_locked(watcher, [&](check::Ledger& ledger) {
    const check::Stack* stack = ledger.stacks.here();
    for (const ibv_send_wr* posted = first; count != 0 && posted != wr; posted = posted->next) {
      ledger.queues.on_send(pair, *posted, stack);
    }
    if (const auto* full = as_full_queue(outcome)) {
      ledger.queues.on_send_queue_full(pair, *full, stack);
    }
  });
  if (count != 0 && !adversary.reads_late()) {
    path.transmit_and_unlock(lane, *pair.object, ends_with_write);
  } else {
    lane.unlock();
    if (count != 0) adversary.hold_sends(pair);
  }
  publish(watcher);
  return outcome;
}

std::size_t poll_watched(CompletionQueue& cq, std::span<ibv_wc> completions, Instant& time) {
  const Watcher& watcher = *Watcher::get();
  Adversary& adversary = watcher.adversary();
  runtime::Lane& lane = cq.device->data_path().poll(*cq.object);
  const std::size_t count = std::min<std::size_t>(completions.size(), adversary.visible_in(cq));
  for (ibv_wc& wc : completions.first(count)) {
    const transport::Completion& completion = cq.object->queue.pop();
    wc = completion.wc;
    time = completion.time;
    record_locked(watcher,
                  [&](check::Ledger& ledger) { ledger.queues.on_polled(wc, completion.slots); });
    adversary.scramble(wc);
  }
  PollingHistory& history = cq.history;
  ++history.polls;
  history.was_found_empty = count < completions.size();
  history.promised -= std::min<std::uint64_t>(history.promised, count);
  lane.unlock();

  if (count == 0) adversary.release_sends();
  publish(watcher);
  return count;
}

void install_watched_verbs(ibv_context_ops& operations) {
  operations.post_send = watched_post_send;
  operations.post_recv = watched_post_recv;
  operations.post_srq_recv = watched_post_srq_recv;
  operations.poll_cq = watched_poll_cq;
  operations.req_notify_cq = watched_req_notify_cq;
}

}  // namespace softhca::preload
