#include "core/transport/shard.hpp"

#include <algorithm>

#include "core/transport/diagnosis/diagnosis.hpp"

namespace softhca::transport {
namespace {

void count_received(const Arrival& packet, Counters& counters) {
  counters.add(Counter::kReceivedPackets, packet.packets());
  counters.add(Counter::kReceivedBytes, packet.payload.size());
}

}  // namespace

void Shard::add(QueuePair& qp) {
  constexpr std::size_t kShortcutsPerQp = 8;
  if (shortcuts_.size() <= queue_pairs_.size() * kShortcutsPerQp) {
    shortcuts_ = std::vector<QueuePair*>(shortcuts_.size() * 2);
    shortcut_mask_ = shortcuts_.size() - 1;
  }
  queue_pairs_.emplace(qp.number().value(), &qp);
}

void Shard::remove(QueuePair& qp) {
  queue_pairs_.erase(qp.number().value());
  shortcut_for(qp.number()) = latest_ = nullptr;
  latest_number_ = kNoNumber;
}

[[gnu::noinline]] QueuePair* Shard::look_up(Qpn number) {
  const auto found = queue_pairs_.find(number.value());
  if (found == queue_pairs_.end()) return nullptr;
  shortcut_for(number) = found->second;
  return found->second;
}

std::uint64_t Shard::packets_sent() const {
  std::uint64_t sum = 0;
  for (const Counters& port : counters_) sum += port[Counter::kSentPackets];
  return sum;
}

const QpContext* Shard::context_of(Qpn qp) {
  const QueuePair* found = find(qp);
  return found != nullptr ? &found->context() : nullptr;
}

std::optional<PortNumber> Shard::port_of(Qpn qp) {
  const QpContext* context = context_of(qp);
  return context != nullptr ? std::optional{context->port()} : std::nullopt;
}

bool Shard::deliver(const Arrival& packet) {
  return deliver(find(packet.header.dest_qp), packet, packet.header.opcode);
}

bool Shard::deliver(QueuePair* qp, const Arrival& packet, wire::Opcode opcode) {
  if (qp == nullptr || !qp->has_admitted(packet, opcode)) [[unlikely]]
    return admit_and_deliver(packet);
  count_received(packet, *qp->context().counters);
  return qp->receive_admitted(packet, opcode);
}

[[gnu::noinline]] bool Shard::admit_and_deliver(const Arrival& packet) {
  using enum QueuePair::Receipt;
  if (inspector_ != nullptr && !inspector_->admit(packet)) [[unlikely]]
    return false;
  QueuePair* named = find(packet.header.dest_qp);
  // A queue pair takes nothing from the other ports of its device.
  const bool is_on_other_port = named != nullptr && named->state() != IBV_QPS_RESET &&
                                !packet.ports.contains(named->context().port());
  QueuePair* qp = is_on_other_port ? nullptr : named;
  Counters& counts = qp != nullptr ? *qp->context().counters : counters(packet.ports.first());

  // The top bit of a partition key says only whether its holder is a full member, and we are.
  constexpr std::uint16_t kFullMember = 0x8000;
  if ((packet.partition_key | kFullMember) != wire::kDefaultPartitionKey) [[unlikely]] {
    ++counts[Counter::kBadPartitionKeys];
    return false;
  }
  count_received(packet, counts);

  if (packet.header.opcode == wire::kExplanation) [[unlikely]] {
    if (answer_why_silent(*this, named, packet)) return false;
  }
  const QueuePair::Receipt receipt = qp != nullptr              ? qp->receive(packet)
                                     : deliver_to_group(packet) ? kTaken
                                                                : kDropped;
  if (receipt != kDropped) return receipt == kAcknowledgedByCursor;
  counts[Counter::kDroppedPackets] += packet.packets();
  // Healthy programs send datagrams to QPs that have finished, and a socket may hold some that were
  // for an earlier process. The first that a ring brings is neither.
  if (packet.header.opcode.service() == wire::Service::kUd && packet.reader != nullptr &&
      packet.header.dest_qp != kMulticastQpn && counts[Counter::kReceivedPackets] == 1) {
    report_misdirected(*this, named, packet);
  }
  return false;
}

bool Shard::owes_answer(Qpn qp, Qpn peer) {
  QueuePair* found = find(qp);
  return found != nullptr && found->context().peer_qp == peer && found->responder().owes_answer();
}

void Shard::set_inspector(Inspector& inspector) {
  inspector_ = &inspector;
  for (const auto& [number, qp] : queue_pairs_) qp->forget_checks();
}

void Shard::relink() {
  for (const auto& [number, qp] : queue_pairs_) qp->relink();
}

void Shard::replace_link(const Link& link) {
  for (const auto& [number, qp] : queue_pairs_) {
    if (std::as_const(*qp).context().link.get() == &link) qp->relink();
  }
}

bool Shard::deliver_to_group(const Arrival& packet) {
  if (packet.header.dest_qp != kMulticastQpn || packet.header.opcode == wire::kExplanation)
    return false;
  const auto group = groups_.find(packet.path->destination);
  if (group == groups_.end()) return false;
  for (QueuePair* member : group->second) {
    const PortNumber port = member->context().port();
    const bool is_down = inspector_ != nullptr && inspector_->is_port_down(port);
    if (packet.ports.contains(port) && !is_down) member->receive(packet);
  }
  return true;
}

void Shard::deliver_xrc_outcome(Qpn qp, std::uint32_t ticket, const XrcOutcome& outcome,
                                Bytes fetched) {
  if (QueuePair* found = find(qp)) found->responder().on_outcome(ticket, outcome, fetched);
}

void Shard::attach(QueuePair& qp, const Gid& group) { groups_[group].push_back(&qp); }

void Shard::detach(QueuePair& qp, const Gid& group) {
  std::erase(groups_[group], &qp);
  if (groups_[group].empty()) groups_.erase(group);
}

[[gnu::noinline]] void Shard::wait_for_link(QueuePair& qp) {
  Link& link = *qp.context().link;
  link.waiters().queue_pairs.push_back(qp.hooks().link);
  blocked_.push_back(link.waiters().hook);
  deferred_.add(DeferredWork::kQueued);
}

/// On a lossy link requesters also wait for its window, which an answer does not need and may be
/// the very thing to free. So there it does not queue behind them.
void Shard::wait_to_answer(QueuePair& qp) {
  if (!qp.context().link->is_lossy()) return wait_for_link(qp);
  unable_to_answer_.push_back(qp.hooks().acknowledgement);
  deferred_.add(DeferredWork::kQueued);
}

void Shard::resume_blocked() {
  IntrusiveList<QueuePair> answering;
  unable_to_answer_.move_to(answering);
  while (QueuePair* qp = answering.pop_front()) qp->responder().transmit();

  IntrusiveList<Link> links;
  blocked_.move_to(links);
  while (Link* link = links.pop_front()) {
    if (!link->has_waiters()) continue;
    // A datagram QP that moves on to another destination may be the last to hold this link.
    std::shared_ptr<Link> keep_alive;
    // One that fills the link again has gone to the back, and so ends this link's turn.
    while (!link->waiters().hook.is_linked() && link->has_waiters()) {
      QueuePair& qp = *link->waiters().queue_pairs.pop_front();
      if (qp.type() == IBV_QPT_UD) keep_alive = qp.context().link;
      qp.resume();
    }
  }
}

void Shard::advance(Instant now) {
  while (QueuePair* qp = overrun_.pop_front()) qp->fail_for_overrun();
  timers_.advance(now);
}

[[gnu::noinline]] void Shard::commit(CompletionQueue& queue, bool solicited) {
  if (queue.wants_timestamps()) queue.next().time = environment_.timestamp();
  if (queue.commit(solicited)) return;
  if (!queue.declare_overrun()) return;
  for (QueuePair* user : queue.users()) overrun_.push_back(user->overrun_hook());
}

Duration Shard::scale(Duration timeout) const {
  constexpr std::chrono::duration<double, std::nano> kLongest = 24h * 365;
  return std::chrono::duration_cast<Duration>(std::min(timeout * timeout_scale_, kLongest));
}

}  // namespace softhca::transport
