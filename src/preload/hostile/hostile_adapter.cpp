#include "preload/hostile/hostile_adapter.hpp"

#include <thread>

#include "os/clock.hpp"
#include "os/threads.hpp"

namespace softhca::preload {

HostileAdapter::HostileAdapter(const Settings& settings)
    : has_distinct_keys_{!settings.spares(Hostility::kDistinctKeys)},
      reads_late_{settings.is_hostile_in(Hostility::kLateRead)},
      completes_in_bursts_{settings.is_hostile_in(Hostility::kBursts)},
      races_arming_{settings.is_hostile_in(Hostility::kArmRace)},
      scrambles_{settings.is_hostile_in(Hostility::kScramble)},
      lateness_{settings.hostile_seed(), Hostility::kLateRead},
      bursts_{settings.hostile_seed(), Hostility::kBursts},
      races_{settings.hostile_seed(), Hostility::kArmRace},
      noise_{settings.hostile_seed(), Hostility::kScramble} {
  const int error =
      reads_late_ ? start_own_thread("softhca-hostile", [this] { release_when_due(); }) : 0;
  // With no thread to bound the delay, a request might never leave.
  if (error != 0) {
    reads_late_ = false;
    runtime::Log{settings}.notice("--hostile cannot start its thread, so late-read is off");
  }
}

/// The two keys differ in one bit of the tag. Numbers like 0 and -1 are never keys, and stay as
/// they are for the message about them.
std::uint32_t HostileAdapter::other_form_of(std::uint32_t key) const {
  const std::uint32_t top_bits = key >> 28;
  return has_distinct_keys_ && top_bits != 0 && top_bits != 0xf ? key ^ 0x80 : key;
}

// ---- Reading late ----

void HostileAdapter::hold_sends(QueuePair& qp) {
  const std::scoped_lock lock{mutex_};
  if (held_.empty()) {
    release_time_ = now() + lateness_.time(50us, 7);
    has_held_.notify_one();
  }
  if (held_.empty() || held_.back() != &qp) held_.push_back(&qp);
}

void HostileAdapter::release_sends() {
  if (!reads_late_) return;
  const std::scoped_lock lock{mutex_};
  release_locked();
}

void HostileAdapter::release_locked() {
  for (QueuePair* qp : held_) {
    if (!qp->is_live()) continue;
    runtime::DataPath& path = qp->device->data_path();
    path.transmit_and_unlock(runtime::DataPath::lock(*qp->shard), *qp->object, false);
  }
  held_.clear();
}

void HostileAdapter::release_when_due() {
  std::unique_lock lock{mutex_};
  for (;;) {
    has_held_.wait(lock, [this] { return !held_.empty(); });
    const Duration left = release_time_ - now();
    if (left > Duration{}) {
      has_held_.wait_for(lock, left);
    } else {
      release_locked();
    }
  }
}

// ---- Completing at bad moments ----

void HostileAdapter::before_arming(CompletionQueue& cq) {
  release_sends();
  if (!races_arming_) return;
  runtime::DataPath& path = cq.device->data_path();
  const auto has_nothing = [&] {
    const std::scoped_lock lock{std::adopt_lock, path.poll(*cq.object)};
    return cq.history.was_found_empty && cq.object->queue.empty();
  };
  if (!has_nothing() || races_.one_in(2)) return;

  const NoCancel guard;
  const Instant deadline = now() + races_.time(250us, 5);
  while (now() < deadline && has_nothing()) std::this_thread::sleep_for(50us);
}

/// A hidden completion is one that the adapter has yet to write. So none is hidden in an armed
/// queue, where it would raise an event, nor any that an event has vouched for.
std::uint32_t HostileAdapter::visible_in(CompletionQueue& cq) {
  const transport::CompletionQueue& queue = cq.object->queue;
  PollingHistory& history = cq.history;
  if (!completes_in_bursts_ || queue.is_armed()) return queue.size();
  if (queue.empty()) return 0;

  bool shows_all = std::exchange(history.flushes_seen, flush_count_) != flush_count_;
  if (!shows_all && history.promised == 0) {
    if (history.hidden_until != kNever) {
      shows_all = now() >= history.hidden_until;
    } else {
      shows_all = bursts_.one_in(2);
      if (!shows_all) history.hidden_until = now() + bursts_.time(10us, 6);
    }
  }
  if (shows_all) history.promised = std::max<std::uint64_t>(history.promised, queue.size());
  if (history.promised != 0) history.hidden_until = kNever;
  return std::min<std::uint64_t>(history.promised, queue.size());
}

void HostileAdapter::scramble(ibv_wc& wc) {
  if (!scrambles_) return;
  const auto noise = [this]<typename Field>(Field& field) {
    const std::uint64_t bits = noise_.roll();
    std::memcpy(&field, &bits, sizeof field);
  };
  const bool has_failed = wc.status != IBV_WC_SUCCESS;
  const bool is_receive = (wc.opcode & IBV_WC_RECV) != 0;
  const bool has_length = is_receive || wc.opcode == IBV_WC_RDMA_READ ||
                          wc.opcode == IBV_WC_COMP_SWAP || wc.opcode == IBV_WC_FETCH_ADD;
  if (has_failed || !has_length) noise(wc.byte_len);
  if (has_failed || (wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) == 0) noise(wc.imm_data);
  if (has_failed || !is_receive) {
    noise(wc.src_qp);
    noise(wc.pkey_index);
    noise(wc.slid);
    noise(wc.sl);
    noise(wc.dlid_path_bits);
  }
  if (!has_failed) return;
  // A plausible opcode misleads a program that a wild one would merely stop.
  constexpr std::array kOpcodes{IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_RECV,
                                IBV_WC_RECV_RDMA_WITH_IMM};
  wc.opcode = kOpcodes[noise_.roll() % kOpcodes.size()];
  noise(wc.wc_flags);
}

}  // namespace softhca::preload
