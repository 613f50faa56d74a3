#include "core/transport/responder/async_executor.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

constexpr std::size_t kMostPostponedBytes = 4 << 20;

std::size_t footprint(const AsyncExecutor::Kept& kept) { return sizeof kept + kept.payload.size(); }

bool is_same_request(const XrcRequest& a, const XrcRequest& b) {
  if (a.task != b.task || a.header.psn != b.header.psn) return false;
  return a.task != XrcRequest::Task::kRead ||
         (a.piece == b.piece && a.header.xrc_srq == b.header.xrc_srq &&
          a.header.remote_key == b.header.remote_key &&
          a.header.remote_address == b.header.remote_address);
}

}  // namespace

XrcRequest AsyncExecutor::request_for(XrcRequest::Task task, const wire::Header& header) const {
  XrcRequest request{.task = task, .domain = domain_, .header = header};
  request.header.dest_qp = qp_;
  return request;
}

std::optional<XrcOutcome> AsyncExecutor::execute(const Arrival& packet) {
  const wire::Header& header = packet.header;
  if (header.opcode.has(wire::kFirst) && !header.opcode.has(wire::kLast)) {
    unfinished_at_ = header.xrc_srq;
  }
  auto outcome = dispatch(request_for(XrcRequest::Task::kExecute, header), packet.payload, {});
  if (!outcome) {
    postponed_bytes_ += footprint(postponed_.emplace_front(keep(packet)));
  } else if (*outcome && header.opcode.has(wire::kLast)) {
    unfinished_at_.reset();
  }
  return outcome;
}

std::optional<XrcOutcome> AsyncExecutor::read(const Reply& reply, MutableBytes piece) {
  // The outcome of a request must not be displaced, or the request would be executed again.
  if (asked_ && asked_->task == XrcRequest::Task::kExecute) return std::nullopt;
  XrcRequest request = request_for(XrcRequest::Task::kRead, {.psn = reply.next_psn,
                                                             .xrc_srq = reply.xrc_srq,
                                                             .remote_key = reply.key,
                                                             .length = reply.remaining,
                                                             .remote_address = reply.address});
  request.piece = piece.size();
  return dispatch(request, {}, piece);
}

std::optional<XrcOutcome> AsyncExecutor::dispatch(XrcRequest request, Bytes payload,
                                                  MutableBytes fetched) {
  if (is_waiting()) return std::nullopt;
  const std::optional<XrcRequest> answered = std::exchange(asked_, std::nullopt);
  std::optional<XrcOutcome> outcome = std::exchange(outcome_, std::nullopt);
  if (answered && is_same_request(*answered, request)) {
    std::copy_n(fetched_.begin(), std::min(fetched_.size(), fetched.size()), fetched.begin());
    return outcome;
  }

  request.ticket = shard_.next_ticket();
  WriteBack write_back{.qp = qp_, .ticket = request.ticket};
  const auto& queues = shard_.xrc_queues();
  if (placement_ != nullptr) {
    outcome = transport::execute(*placement_, {{request.header, payload}}, write_back);
  } else if (const auto local = queues.find(request.header.xrc_srq); local != queues.end()) {
    outcome = local->second->run(request, payload, fetched, write_back);
  } else {
    const bool is_carried = forwarder_ != nullptr && forwarder_->carry(request, payload);
    if (!is_carried) return no_such_queue(request);
    asked_ = request;
    return std::nullopt;
  }
  if (!*outcome || write_back.extents.empty()) return outcome;
  const std::optional<bool> is_written = shard_.environment().persist(write_back);
  if (is_written) return outcome_of_flush(write_back, *is_written);
  asked_ = request;
  return std::nullopt;
}

bool AsyncExecutor::accept(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched) {
  if (!asked_ || outcome_ || ticket != asked_->ticket) return false;
  outcome_ = !outcome || fetched.size() == asked_->piece ? outcome : no_such_queue(*asked_);
  fetched_.assign(fetched.begin(), fetched.end());
  return true;
}

AsyncExecutor::Kept AsyncExecutor::keep(const Arrival& packet) {
  return {packet.header, {packet.payload.begin(), packet.payload.end()}, packet.run_mtu};
}

void AsyncExecutor::postpone(const Arrival& packet) {
  has_overflowed_ |= postponed_bytes_ >= kMostPostponedBytes;
  if (!has_overflowed_) postponed_bytes_ += footprint(postponed_.emplace_back(keep(packet)));
}

std::optional<AsyncExecutor::Kept> AsyncExecutor::next_in_turn() {
  if (is_waiting() || postponed_.empty()) return std::nullopt;
  Kept next = std::move(postponed_.front());
  postponed_.pop_front();
  postponed_bytes_ -= footprint(next);
  return next;
}

bool AsyncExecutor::take_overflow() {
  return postponed_.empty() && std::exchange(has_overflowed_, false);
}

void AsyncExecutor::reset() {
  postponed_.clear();
  postponed_bytes_ = 0;
  has_overflowed_ = false;
  asked_.reset();
  outcome_.reset();
  if (!unfinished_at_) return;
  dispatch(request_for(XrcRequest::Task::kAbandon, {.xrc_srq = *unfinished_at_}), {}, {});
  unfinished_at_.reset();
  asked_.reset();
}

}  // namespace softhca::transport
