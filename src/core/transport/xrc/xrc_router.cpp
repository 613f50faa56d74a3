#include "core/transport/xrc/xrc_router.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

constexpr std::size_t kMostPostponedBytes = 4 << 20;

std::size_t footprint(const XrcRouter::Kept& kept) { return sizeof kept + kept.payload.size(); }

bool is_same_errand(const XrcRequest& a, const XrcRequest& b) {
  if (a.task != b.task || a.header.psn != b.header.psn) return false;
  return a.task != XrcRequest::Task::kRead ||
         (a.piece == b.piece && a.header.xrc_srq == b.header.xrc_srq &&
          a.header.remote_key == b.header.remote_key &&
          a.header.remote_address == b.header.remote_address);
}

}  // namespace

XrcRequest XrcRouter::errand_for(XrcRequest::Task task, const wire::Header& header) const {
  XrcRequest errand{.task = task, .domain = domain_, .header = header};
  errand.header.dest_qp = qp_;
  return errand;
}

std::optional<XrcOutcome> XrcRouter::execute(const Arrival& request) {
  const wire::Header& header = request.header;
  if (header.opcode.has(wire::kFirst) && !header.opcode.has(wire::kLast)) {
    unfinished_at_ = header.xrc_srq;
  }
  auto outcome = dispatch(errand_for(XrcRequest::Task::kExecute, header), request.payload, {});
  if (!outcome) {
    postponed_bytes_ += footprint(postponed_.emplace_front(keep(request)));
  } else if (*outcome && header.opcode.has(wire::kLast)) {
    unfinished_at_.reset();
  }
  return outcome;
}

std::optional<XrcOutcome> XrcRouter::read(const Reply& reply, MutableBytes piece) {
  // The outcome of a request must not be displaced, or the request would be executed again.
  if (asked_ && asked_->task == XrcRequest::Task::kExecute) return std::nullopt;
  XrcRequest errand = errand_for(XrcRequest::Task::kRead, {.psn = reply.next_psn,
                                                           .remote_key = reply.key,
                                                           .remote_address = reply.address,
                                                           .length = reply.remaining,
                                                           .xrc_srq = reply.xrc_srq});
  errand.piece = piece.size();
  return dispatch(errand, {}, piece);
}

std::optional<XrcOutcome> XrcRouter::dispatch(XrcRequest errand, Bytes payload,
                                              MutableBytes fetched) {
  if (is_waiting()) return std::nullopt;
  const std::optional<XrcRequest> answered = std::exchange(asked_, std::nullopt);
  std::optional<XrcOutcome> outcome = std::exchange(outcome_, std::nullopt);
  if (answered && is_same_errand(*answered, errand)) {
    std::copy_n(fetched_.begin(), std::min(fetched_.size(), fetched.size()), fetched.begin());
    return outcome;
  }

  const auto& queues = shard_.xrc_queues();
  if (const auto local = queues.find(errand.header.xrc_srq); local != queues.end()) {
    return local->second->run(errand, payload, fetched);
  }
  errand.ticket = ++tickets_;
  if (forwarder_ == nullptr || !forwarder_->carry(errand, payload)) return no_such_queue(errand);
  asked_ = errand;
  return std::nullopt;
}

bool XrcRouter::accept(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched) {
  if (!asked_ || outcome_ || ticket != asked_->ticket) return false;
  outcome_ = !outcome || fetched.size() == asked_->piece ? outcome : no_such_queue(*asked_);
  fetched_.assign(fetched.begin(), fetched.end());
  return true;
}

XrcRouter::Kept XrcRouter::keep(const Arrival& request) {
  return {request.header, {request.payload.begin(), request.payload.end()}, request.run_mtu};
}

void XrcRouter::postpone(const Arrival& request) {
  has_overflowed_ |= postponed_bytes_ >= kMostPostponedBytes;
  if (!has_overflowed_) postponed_bytes_ += footprint(postponed_.emplace_back(keep(request)));
}

std::optional<XrcRouter::Kept> XrcRouter::next_in_turn() {
  if (is_waiting() || postponed_.empty()) return std::nullopt;
  Kept next = std::move(postponed_.front());
  postponed_.pop_front();
  postponed_bytes_ -= footprint(next);
  return next;
}

bool XrcRouter::take_overflow() {
  return postponed_.empty() && std::exchange(has_overflowed_, false);
}

void XrcRouter::reset() {
  postponed_.clear();
  postponed_bytes_ = 0;
  has_overflowed_ = false;
  asked_.reset();
  outcome_.reset();
  if (const auto queue = std::exchange(unfinished_at_, std::nullopt)) {
    dispatch(errand_for(XrcRequest::Task::kAbandon, {.xrc_srq = *queue}), {}, {});
    asked_.reset();
  }
}

}  // namespace softhca::transport
