#include "runtime/progress/lane.hpp"

#include <sys/mman.h>

#include <fmt/format.h>

#include "core/errors/catalogue.hpp"
#include "os/clock.hpp"
#include "os/raw_call.hpp"
#include "runtime/observe/capture.hpp"
#include "runtime/observe/failure_text.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/taps/backward_placer.hpp"
#include "runtime/taps/faults.hpp"
#include "runtime/taps/tap.hpp"

namespace softhca::runtime {

Lane::Lane(const Surroundings& surroundings, transport::KeyTable& keys)
    : surroundings_{surroundings},
      links_{surroundings},
      shard_{*this, keys, surroundings.settings.timeout_scale} {
  if (!surroundings.settings.is_hostile_in(Hostility::kOutOfOrder)) return;
  placer_ = std::make_unique<BackwardPlacer>(surroundings.settings.hostile_seed());
  shard_.set_placer(*placer_);
}

Lane::~Lane() = default;

void Lane::join(Lane& other) {
  SpinLock& kept = *lock_.load();
  SpinLock& dropped = *other.lock_.load();
  if (&kept == &dropped) return;
  // Nobody else ever waits for a second lock, so the order does not matter.
  const std::lock_guard hold_kept{kept};
  const std::lock_guard hold_dropped{dropped};
  other.for_each_joined([&](Lane& lane) { lane.lock_ = &kept; });
  std::swap(next_, other.next_);
  if (uses_network() || other.uses_network()) note_network_use();
}

bool Lane::catch_up() {
  const std::uint64_t& sent = shard_.counters()[transport::Counter::kSentPackets];
  const std::uint64_t sent_before = sent;
  finish_batch();
  return sent != sent_before;
}

void Lane::finish_network_batch() {
  if (!uses_network()) note_network_use();
  finish_batch();
}

void Lane::finish_batch() {
  shard_.send_acknowledgements();
  if (shard_.is_blocked()) shard_.resume_blocked();
  links_.flush();
  batch_.end();
}

void Lane::advance(Instant now) {
  for_each_joined([&](Lane& lane) {
    lane.shard_.advance(now);
    lane.links_.flush();
  });
}

bool Lane::nudge_idle_readers(Instant now) {
  bool woke_any = false;
  for_each_joined([&](Lane& lane) { woke_any |= lane.links_.nudge_idle_readers(now); });
  return woke_any;
}

bool Lane::request_doorbells() {
  bool is_new = false;
  for_each_joined([&](Lane& lane) {
    for (RingReader& ring : lane.rings_) is_new |= ring.request_doorbell();
  });
  return is_new;
}

void Lane::on_hang_up(const Peer& peer) {
  // What it sent before it died still counts. A ring holds at most this many batches.
  for (RingReader& ring : rings_) {
    if (!ring.is_written_by(peer)) continue;
    for (std::uint32_t batch = 0; batch < Ring::kSlots && ring.has_packets(); ++batch) {
      ring.read_into(shard_);
    }
  }
  flush();
  std::erase_if(rings_, [&](const RingReader& ring) { return ring.is_written_by(peer); });
  links_.forget(peer);
}

void Lane::update_tap() {
  const Faults& faults = surroundings_.faults;
  if (!tap_) {
    if (!surroundings_.capture.is_on() && !faults.disturbs_packets() && !faults.watches_requests())
      return;
    tap_ = std::make_unique<Tap>(surroundings_, shard_.timers());
    shard_.set_inspector(*tap_);
  }
  if (!tap_->update()) return;
  shard_.relink();
  links_.flush();
}

void Lane::release_held_packets() {
  if (tap_) tap_->release(kNever);
  links_.flush();
}

void Lane::note_network_use() {
  for_each_joined([](Lane& lane) { lane.uses_network_ = true; });
}

std::shared_ptr<transport::Link> Lane::link_to(const wire::Path& path, Qpn destination) {
  auto link = links_.link_to(path, destination);
  if (links_.use_network() && !uses_network()) note_network_use();
  return tap_ ? tap_->wrap(std::move(link)) : link;
}

void Lane::report(const transport::Failure& failure) {
  std::string known;
  if (const auto wrong = failure.cause.as<cause::WrongSourceGid>()) {
    const Gid wanted = gid_of_facts(wrong->wanted_high, wrong->wanted_low);
    const auto index = surroundings_.port.index_of(wanted);
    known = index ? fmt::format("GID index {} is {}", *index, wanted.to_string())
                  : fmt::format("this host does not have {}", wanted.to_string());
  } else if (surroundings_.faults.has_rules()) {
    known = rules_behind(failure, surroundings_.faults.entries());
    if (failure.status == IBV_WC_RETRY_EXC_ERR && surroundings_.faults.is_port_down()) {
      known.insert(0, "the port is down: ");
    }
  }
  surroundings_.log.explain(failure, known);
}

Instant Lane::timestamp() { return now(); }

bool Lane::persist(MutableBytes memory) {
  const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uintptr_t lead = start % getpagesize();
  return raw_call(SYS_msync, start - lead, lead + memory.size(), MS_SYNC) == 0;
}

}  // namespace softhca::runtime
