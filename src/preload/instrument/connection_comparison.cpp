#include "preload/instrument/connection_comparison.hpp"

#include <fmt/format.h>

#include "preload/common/process_runtime.hpp"
#include "preload/instrument/instrumentation.hpp"

namespace softhca::preload {

ConnectionComparison& ConnectionComparison::get() {
  static constinit PerProcess<ConnectionComparison> instances;
  const Instrumentation* instrumentation = Instrumentation::get();
  check::Checker* checker = instrumentation != nullptr ? instrumentation->checker() : nullptr;
  return *instances.find_or_make(
      [&] { return std::make_unique<ConnectionComparison>(*process_runtime(), checker); });
}

ConnectionComparison::ConnectionComparison(runtime::Runtime& runtime, check::Checker* checker)
    : runtime_{runtime}, checker_{checker} {
  runtime_.directory().on_frame(runtime::Topic::kEnd, [this](const auto& frame) {
    if (frame.body.size() == sizeof(End)) receive(load_unaligned<End>(frame.body.data()));
  });
}

/// If `apply(side, stack)` returns true, the peer is told of the side's new state.
template <typename Change>
void ConnectionComparison::change(std::uint32_t qp, Change apply) {
  const NoCancel guard;
  std::unique_lock lock{mutex_};
  const auto found = sides_.find(qp);
  if (found == sides_.end()) return;
  const check::Stack* stack = nullptr;
  if (checker_ != nullptr)
    checker_->record([&](check::Records& records) { stack = records.stacks.here(); });
  const bool is_news = apply(found->second, stack);
  if (!is_news) return;
  compare(found->second);
  const End ours = found->second.ours;
  lock.unlock();

  const adapter::Block block = adapter::block_of(Qpn{ours.peer_qp});
  if (runtime_.directory().owns(block)) {
    receive(ours);
  } else {
    runtime_.directory().send(block, runtime::Topic::kEnd, bytes_of(ours));
  }
}

void ConnectionComparison::on_created(const QueuePair& qp) {
  const std::scoped_lock lock{mutex_};
  sides_[qp.qp_num] = {};
}

void ConnectionComparison::on_modified(const QueuePair& qp, const ibv_qp_attr& attributes,
                                       int mask) {
  if ((mask & IBV_QP_STATE) == 0) return;
  const ibv_qp_state state = attributes.qp_state;
  if (state == IBV_QPS_RESET || state == IBV_QPS_ERR) return disconnect(qp.qp_num);
  if (state == IBV_QPS_RTR && (mask & IBV_QP_DEST_QPN) != 0) return connect(qp, attributes);
  if (state != IBV_QPS_RTS || checker_ == nullptr) return;
  change(qp.qp_num, [&](Side& side, const check::Stack* stack) {
    if (side.ours.stage != End::kReceiving) return false;
    side.ours.stage = End::kSending;
    side.ours.sq_psn = attributes.sq_psn & kMask24;
    side.ours.max_rd_atomic = attributes.max_rd_atomic;
    side.moved_to_rts = stack;
    return true;
  });
}

void ConnectionComparison::on_destroyed(const QueuePair& qp) {
  disconnect(qp.qp_num);
  const std::scoped_lock lock{mutex_};
  sides_.erase(qp.qp_num);
}

void ConnectionComparison::connect(const QueuePair& qp, const ibv_qp_attr& attributes) {
  const NoCancel guard;
  if (!qp.device->port().locate(qp.device->destination_of(attributes.ah_attr))) return;
  const std::uint32_t peer_qp = attributes.dest_qp_num & kMask24;
  if (checker_ == nullptr) {
    // A wrong MTU is wrong for all of a program's QPs, so a few messages to each peer are enough.
    // A QP's second connection is left out, as the other end may still be in the first.
    constexpr unsigned kMostPerPeer = 8;
    const std::scoped_lock lock{mutex_};
    unsigned& count = connections_to_[adapter::block_of(Qpn{peer_qp})];
    if (count == kMostPerPeer || sides_.contains(qp.qp_num)) return;
    ++count;
    sides_[qp.qp_num] = {};
  }
  change(qp.qp_num, [&](Side& side, const check::Stack* stack) {
    side.ours = {.qp = qp.qp_num,
                 .peer_qp = peer_qp,
                 .stage = End::kReceiving,
                 .is_reliable = qp.qp_type == IBV_QPT_RC,
                 .mtu = mtu_bytes(attributes.path_mtu),
                 .rq_psn = attributes.rq_psn & kMask24,
                 .max_dest_rd_atomic = attributes.max_dest_rd_atomic};
    side.moved_to_rtr = stack;
    return true;
  });
}

void ConnectionComparison::disconnect(std::uint32_t qp) {
  change(qp, [&](Side& side, const check::Stack* /*stack*/) {
    if (side.ours.stage == End::kGone) return false;
    if (side.is_paired()) side.theirs = {};
    side.has_lost_peer = false;
    side.ours.stage = End::kGone;
    return checker_ != nullptr;
  });
}

void ConnectionComparison::receive(const End& theirs) {
  const std::scoped_lock lock{mutex_};
  const auto found = sides_.find(theirs.peer_qp);
  if (found == sides_.end()) return;
  Side& side = found->second;
  if (side.is_paired() && theirs.qp != side.theirs.qp) return;
  if (side.is_paired() && theirs.stage == End::kGone) side.has_lost_peer = true;
  side.theirs = theirs;
  compare(side);
}

void ConnectionComparison::compare(const Side& side) {
  if (!side.is_paired()) return;
  const End& ours = side.ours;
  const End& theirs = side.theirs;
  const check::Trace receiving{"moved to RTR", side.moved_to_rtr};
  if (ours.mtu != theirs.mtu) {
    const std::string text =
        fmt::format("QP {:#x} has a path MTU of {}, but its peer, QP {:#x}, has {}", ours.qp,
                    ours.mtu, theirs.qp, theirs.mtu);
    if (checker_ != nullptr) {
      report(check::Check::kMtuMismatch, receiving, text);
    } else if (!has_given_notice_) {
      has_given_notice_ = true;
      runtime_.log().notice(
          fmt::format("{}, so a message of more than {} bytes will fail\n  try: Give both ends the "
                      "same path_mtu.",
                      text, std::min(ours.mtu, theirs.mtu)));
    }
  }
  // An unreliable responder adopts the PSN of each new message, and serves no reads.
  if (checker_ == nullptr || ours.is_reliable == 0 || theirs.is_reliable == 0) return;
  compare_direction(ours, theirs, {"moved to RTS", side.moved_to_rts});
  compare_direction(theirs, ours, receiving);
}

void ConnectionComparison::compare_direction(const End& sender, const End& receiver,
                                             check::Trace trace) {
  if (sender.stage != End::kSending) return;
  if (sender.sq_psn != receiver.rq_psn) {
    report(check::Check::kPsnMismatch, trace,
           fmt::format("QP {:#x} has sq_psn {:#x}, and its peer, QP {:#x}, has rq_psn {:#x}",
                       sender.qp, sender.sq_psn, receiver.qp, receiver.rq_psn));
  }
  // Programs that never read give 0 or 1 as they please.
  if (sender.max_rd_atomic > std::max(receiver.max_dest_rd_atomic, 1U)) {
    report(check::Check::kReadDepthMismatch, trace,
           fmt::format(
               "QP {:#x} has max_rd_atomic {}, and its peer, QP {:#x}, has max_dest_rd_atomic {}",
               sender.qp, sender.max_rd_atomic, receiver.qp, receiver.max_dest_rd_atomic));
  }
}

void ConnectionComparison::report(check::Check kind, check::Trace trace, const std::string& text) {
  checker_->record(
      [&](check::Records& records) { records.findings.add(kind, {trace}, "{}", text); });
}

}  // namespace softhca::preload
