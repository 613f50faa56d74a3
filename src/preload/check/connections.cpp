#include "preload/check/connections.hpp"

#include <fmt/format.h>

#include "core/base/numbers.hpp"
#include "core/base/verbs.hpp"

namespace softhca::check {

std::optional<End> Connections::on_modified(const ibv_qp& qp, const ibv_qp_attr& attributes,
                                            int mask) {
  const auto found = sides_.find(qp.qp_num);
  if (found == sides_.end() || (mask & IBV_QP_STATE) == 0) return std::nullopt;
  Side& side = found->second;
  End& ours = side.ours;
  const ibv_qp_state state = attributes.qp_state;
  if (state == IBV_QPS_RESET || state == IBV_QPS_ERR) return disconnect(side);

  if (state == IBV_QPS_RTR && (mask & IBV_QP_DEST_QPN) != 0) {
    ours = {.qp = qp.qp_num,
            .peer_qp = attributes.dest_qp_num & kMask24,
            .stage = End::kReceiving,
            .is_reliable = qp.qp_type == IBV_QPT_RC,
            .mtu = mtu_bytes(attributes.path_mtu),
            .rq_psn = attributes.rq_psn & kMask24,
            .max_dest_rd_atomic = attributes.max_dest_rd_atomic};
    side.made_ready_to_receive = stacks_.here();
  } else if (state == IBV_QPS_RTS && ours.stage == End::kReceiving) {
    ours.stage = End::kSending;
    ours.sq_psn = attributes.sq_psn & kMask24;
    ours.max_rd_atomic = attributes.max_rd_atomic;
    side.made_ready_to_send = stacks_.here();
  } else {
    return std::nullopt;
  }
  compare(side);
  return ours;
}

std::optional<End> Connections::remove(const ibv_qp& qp) {
  auto side = sides_.extract(qp.qp_num);
  return side ? disconnect(side.mapped()) : std::nullopt;
}

std::optional<End> Connections::disconnect(Side& side) {
  if (side.ours.stage == End::kGone) return std::nullopt;
  if (side.is_paired()) side.theirs = {};
  side.has_lost_peer = false;
  side.ours.stage = End::kGone;
  return side.ours;
}

void Connections::on_news(const End& theirs) {
  const auto found = sides_.find(theirs.peer_qp);
  if (found == sides_.end()) return;
  Side& side = found->second;
  if (side.is_paired() && theirs.qp != side.theirs.qp) return;
  if (side.is_paired() && theirs.stage == End::kGone) side.has_lost_peer = true;
  side.theirs = theirs;
  compare(side);
}

void Connections::compare(const Side& side) {
  if (!side.is_paired()) return;
  const End& ours = side.ours;
  const End& theirs = side.theirs;
  const Trace receiving{"moved to RTR", side.made_ready_to_receive};
  if (ours.mtu != theirs.mtu) {
    findings_.add(Check::kMtuMismatch, {receiving}, [&] {
      return fmt::format("QP {:#x} has a path MTU of {}, and its peer, QP {:#x}, has {}", ours.qp,
                         ours.mtu, theirs.qp, theirs.mtu);
    });
  }
  // An unreliable responder adopts the PSN of each new message, and serves no reads.
  if (ours.is_reliable == 0 || theirs.is_reliable == 0) return;
  compare_direction(ours, theirs, {"moved to RTS", side.made_ready_to_send});
  compare_direction(theirs, ours, receiving);
}

void Connections::compare_direction(const End& sender, const End& receiver, Trace trace) {
  if (sender.stage != End::kSending) return;
  if (sender.sq_psn != receiver.rq_psn) {
    findings_.add(Check::kPsnMismatch, {trace}, [&] {
      return fmt::format("QP {:#x} has sq_psn {:#x}, and its peer, QP {:#x}, has rq_psn {:#x}",
                         sender.qp, sender.sq_psn, receiver.qp, receiver.rq_psn);
    });
  }
  // Programs that never read give 0 or 1 as they please.
  if (sender.max_rd_atomic > std::max(receiver.max_dest_rd_atomic, 1U)) {
    findings_.add(Check::kReadDepthMismatch, {trace}, [&] {
      return fmt::format(
          "QP {:#x} has max_rd_atomic {}, and its peer, QP {:#x}, has max_dest_rd_atomic {}",
          sender.qp, sender.max_rd_atomic, receiver.qp, receiver.max_dest_rd_atomic);
    });
  }
}

}  // namespace softhca::check
