#include "runtime/progress/lane.hpp"

#include <fmt/format.h>

#include "core/errors/catalogue.hpp"
#include "os/clock.hpp"
#include "os/write_back.hpp"
#include "runtime/observe/capture.hpp"
#include "runtime/observe/failure_text.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/taps/backward_placer.hpp"
#include "runtime/taps/faults.hpp"

namespace softhca::runtime {

Lane::Lane(const Surroundings& surroundings, transport::KeyTable& keys)
    : driver_{*this, kSteadyClock, keys, surroundings.settings.timeout_scale},
      surroundings_{surroundings},
      links_{surroundings, driver_.outgoing_rings()} {
  if (!surroundings.settings.is_hostile_in(Hostility::kOutOfOrder)) return;
  placer_ = std::make_unique<BackwardPlacer>(surroundings.settings.hostile_seed());
  shard().set_placer(*placer_);
}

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

void Lane::advance(Instant now) {
  for_each_joined([&](Lane& lane) { lane.driver_.advance(now); });
}

bool Lane::wake_idle_readers(Instant now) {
  bool woke_any = false;
  for_each_joined(
      [&](Lane& lane) { woke_any |= lane.driver_.outgoing_rings().wake_idle_readers(now); });
  return woke_any;
}

bool Lane::request_doorbells() {
  bool is_new = false;
  for_each_joined([&](Lane& lane) { is_new |= lane.driver_.request_doorbells(); });
  return is_new;
}

void Lane::finish_network_batch() {
  if (!uses_network()) note_network_use();
  driver_.finish_batch();
}

void Lane::update_tap() { driver_.update_tap(surroundings_.faults, surroundings_.capture); }

void Lane::on_hang_up(transport::PeerId peer) {
  driver_.on_hang_up(peer);
  links_.forget(peer);
}

void Lane::wait_for_batch() {
  constexpr timespec kNap{.tv_nsec = 10'000};
  const Instant deadline = now() + 1s;
  const progress::BatchMarker& batch = driver_.batch();
  const std::uint32_t ended = batch.batches_ended();
  while (batch.is_open_on_another_thread() && batch.batches_ended() == ended && now() < deadline) {
    raw_call(SYS_nanosleep, &kNap, nullptr);
  }
}

void Lane::note_network_use() {
  for_each_joined([](Lane& lane) { lane.driver_.note_network_use(); });
}

std::shared_ptr<transport::Link> Lane::link_to(const wire::Path& path, Qpn destination) {
  auto link = links_.link_to(path, destination);
  if (links_.use_network() && !uses_network()) note_network_use();
  return link;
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

std::optional<bool> Lane::persist(const transport::WriteBack& write_back) {
  return write_to_files(write_back.extents);
}

}  // namespace softhca::runtime
