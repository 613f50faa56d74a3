#include "core/progress/shard_driver.hpp"

namespace softhca::progress {

void ShardDriver::finish_batch() {
  shard_.send_acknowledgements();
  if (shard_.is_blocked()) shard_.resume_blocked();
  flush_links();
  if (!shard_.owes_acknowledgements() && !shard_.is_blocked())
    shard_.deferred().remove(transport::DeferredWork::kQueued);
  batch_.end();
}

bool ShardDriver::catch_up() {
  const bool may_send = shard_.owes_acknowledgements() || shard_.is_blocked();
  const std::uint64_t sent_before = may_send ? shard_.packets_sent() : 0;
  finish_batch();
  return may_send && shard_.packets_sent() != sent_before;
}

void ShardDriver::advance(Instant now) {
  outgoing_.prune();
  shard_.advance(now);
  flush_links();
}

void ShardDriver::add_ring(std::unique_ptr<transport::RingPeer> writer,
                           std::shared_ptr<transport::Ring> ring) {
  const auto last = std::next(incoming_.before_begin(), std::ranges::distance(incoming_));
  incoming_.emplace_after(last, std::move(writer), std::move(ring), shard_, outgoing_);
}

bool ShardDriver::request_doorbells(transport::Doorbell doorbell) {
  bool is_new = outgoing_.request_doorbells(doorbell);
  for (transport::RingReader& ring : incoming_) is_new |= ring.request_doorbell(doorbell);
  return is_new;
}

void ShardDriver::on_hang_up(transport::PeerId peer) {
  for (transport::RingReader& ring : incoming_) {
    if (ring.writer() != peer) continue;
    // Another process may go on writing to the memory, but a ring holds at most this many batches.
    for (std::uint32_t batch = 0; batch < transport::Ring::kSlots && ring.has_packets(); ++batch)
      ring.read();
  }
  outgoing_.take_cursors(false);
  flush();
  std::erase_if(incoming_, [&](const auto& ring) { return ring.writer() == peer; });
  outgoing_.forget(peer);
}

void ShardDriver::update_tap(adapter::FaultInjector& faults, adapter::PacketRecorder& recorder) {
  if (!tap_) {
    if (!recorder.is_on() && !faults.disturbs_packets() && !faults.watches_requests()) return;
    tap_ = std::make_unique<adapter::Tap>(faults, recorder, clock_, shard_);
    shard_.set_inspector(*tap_);
  }
  const bool links_have_changed = tap_->update();
  if (!links_have_changed) return;
  shard_.relink();
  flush_links();
}

void ShardDriver::release_delayed_packets() {
  if (tap_) tap_->release(kNever);
  flush_links();
}

std::shared_ptr<transport::Link> ShardDriver::link_to(const wire::Path& path, Qpn destination) {
  auto link = host_.link_to(path, destination);
  return tap_ && !link->limits().is_provisional ? tap_->wrap(std::move(link)) : link;
}

}  // namespace softhca::progress
