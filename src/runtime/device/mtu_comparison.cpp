#include "runtime/device/mtu_comparison.hpp"

#include <fmt/format.h>

#include "os/no_cancel.hpp"
#include "runtime/observe/log.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {

MtuComparison::MtuComparison(const Surroundings& surroundings) : surroundings_{surroundings} {
  surroundings_.directory.on_message(Topic::kMtu, [this](const auto& message) {
    if (message.body.size() == sizeof(End)) compare_with(load_unaligned<End>(message.body.data()));
  });
}

void MtuComparison::on_modified(Qpn qp, const ibv_qp_attr& attributes, int mask) {
  if ((mask & IBV_QP_STATE) == 0 || attributes.qp_state == IBV_QPS_RTS) return;
  const NoCancel guard;
  constexpr int kConnecting = IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_AV;
  if (attributes.qp_state != IBV_QPS_RTR || (mask & kConnecting) != kConnecting) {
    const std::scoped_lock lock{mutex_};
    if (const auto end = ends_.find(qp.value()); end != ends_.end()) end->second.peer_qp = 0;
    return;
  }

  const End ours{qp.value(), attributes.dest_qp_num, mtu_bytes(attributes.path_mtu)};
  const bool is_local =
      surroundings_.port.index_of(Gid::from_bytes(&attributes.ah_attr.grh.dgid)).has_value();
  if (!is_local || !note_connection(ours)) return;
  const adapter::Block block = adapter::block_of(Qpn{ours.peer_qp});
  if (surroundings_.directory.owns(block)) {
    compare_with(ours);
  } else if (const auto peer = surroundings_.directory.reach(block)) {
    peer->send(Topic::kMtu, bytes_of(ours));
  }
}

/// Returns whether it is one to compare. A wrong MTU is wrong for all of a program's QPs, and a
/// message for each of thousands would crowd out those that the rings need.
bool MtuComparison::note_connection(const End& ours) {
  constexpr unsigned kMostPerPeer = 8;
  const std::scoped_lock lock{mutex_};
  unsigned& count = connections_to_[adapter::block_of(Qpn{ours.peer_qp})];
  if (count == kMostPerPeer || !ends_.emplace(ours.qp, ours).second) return false;
  ++count;
  return true;
}

void MtuComparison::compare_with(const End& theirs) {
  // The checker makes a finding of it.
  if (surroundings_.settings.checks) return;
  const std::scoped_lock lock{mutex_};
  const auto found = ends_.find(theirs.peer_qp);
  if (found == ends_.end()) return;
  const End& ours = found->second;
  if (ours.peer_qp != theirs.qp || ours.mtu == theirs.mtu) return;
  if (std::exchange(has_spoken_, true)) return;
  surroundings_.log.notice(fmt::format(
      "QP {:#x} has a path MTU of {}, but its peer, QP {:#x}, has {}, so a message of more than {} "
      "bytes will fail\n  try: Give both ends the same path_mtu.",
      ours.qp, ours.mtu, theirs.qp, theirs.mtu, std::min(ours.mtu, theirs.mtu)));
}

}  // namespace softhca::runtime
