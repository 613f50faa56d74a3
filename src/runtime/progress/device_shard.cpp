#include "runtime/progress/device_shard.hpp"

#include <fmt/format.h>

#include "core/errors/catalogue.hpp"
#include "os/clock.hpp"
#include "os/fault_guard.hpp"
#include "os/threads.hpp"
#include "os/write_back.hpp"
#include "runtime/observe/failure_text.hpp"

namespace softhca::runtime {

using transport::DeferredWork;

DeviceShard::DeviceShard(adapter::ShardIndex index, const Settings& settings,
                         transport::KeyTable& keys, const Routers& routers, Faults& faults,
                         Capture& capture, Log& log, std::function<void()> unpark)
    : index_{index},
      log_{log},
      driver_{*this, kSteadyClock, keys, settings.timeout_scale},
      links_{*this, routers, driver_.outgoing_rings(), log, settings.port},
      routers_{routers},
      faults_{faults},
      capture_{capture},
      unpark_{std::move(unpark)} {
  deferred().add(DeferredWork::kParkedThread);
}

/// The shard may be joined to another, even while we wait, and then has that one's lock.
void DeviceShard::wait_and_lock() {
  for (bool is_locked = lock_.load()->try_lock(); !is_locked;)
    is_locked = lock_.load()->wait_and_lock();
}

void DeviceShard::join(DeviceShard& other) {
  SpinLock& kept = *lock_.load();
  SpinLock& dropped = *other.lock_.load();
  if (&kept == &dropped) return;
  // Nobody else ever waits for a second lock, so the order does not matter.
  const std::lock_guard hold_kept{kept};
  dropped.lock();
  other.for_each_joined([&](DeviceShard& shard) { shard.lock_ = &kept; });
  dropped.retire();
  std::swap(next_, other.next_);
  for_each_joined([](DeviceShard& shard) { shard.deferred().add(DeferredWork::kJoinedShards); });
  if (uses_network() || other.uses_network()) note_network_use();
}

bool DeviceShard::serve_joined(bool will_return) {
  bool has_moved = false;
  for (DeviceShard* shard = next_; shard != this; shard = shard->next_)
    has_moved |= shard->driver_.serve(will_return);
  return has_moved;
}

void DeviceShard::advance(Instant now) {
  for_each_joined([&](DeviceShard& shard) { shard.driver_.advance(now); });
}

bool DeviceShard::wake_idle_readers(Instant now, Duration patience) {
  bool woke_any = false;
  for_each_joined([&](DeviceShard& shard) {
    woke_any |= shard.driver_.outgoing_rings().wake_idle_readers(now, patience);
  });
  return woke_any;
}

bool DeviceShard::request_doorbells(transport::Doorbell doorbell) {
  bool is_new = false;
  for_each_joined([&](DeviceShard& shard) { is_new |= shard.driver_.request_doorbells(doorbell); });
  return is_new;
}

void DeviceShard::finish_network_batch() {
  if (!uses_network()) note_network_use();
  driver_.finish_batch();
}

void DeviceShard::on_hang_up(const PeerChannel& peer) {
  driver_.on_hang_up(id_of(peer));
  links_.forget(id_of(peer));
}

void DeviceShard::review_deferred_work() {
  if (!awaits_answer()) deferred().remove(DeferredWork::kLingering);
  if (!log_.has_unwritten()) deferred().remove(DeferredWork::kUnwrittenLog);
}

void DeviceShard::flush_and_unlock() {
  flush();
  deferred().remove(DeferredWork::kParkedThread);
  unlock_with_no_failure_seen();
  unpark_();
}

void DeviceShard::begin_command() {
  update_tap();
  serve();
  // A command can bring requests too, from another process of an XRC domain.
  driver_.batch().begin();
}

void DeviceShard::finish_command() {
  flush();
  driver_.batch().end();
}

void DeviceShard::wait_for_batch() {
  constexpr timespec kNap{.tv_nsec = 10'000};
  const Instant deadline = now() + 1s;
  progress::BatchMarker& batch = driver_.batch();
  batch.watch();
  while (batch.is_open_on_another_thread() && batch.is_watched() && now() < deadline) {
    raw_call(SYS_nanosleep, &kNap, nullptr);
  }
}

void DeviceShard::note_network_use() {
  for_each_joined([](DeviceShard& shard) { shard.driver_.note_network_use(); });
}

void DeviceShard::run_locked(const std::function<void(transport::Shard&)>& action) {
  std::unique_lock lock{*this};
  action(core());
  if (links_.use_network() && !uses_network()) note_network_use();
  driver_.finish_batch();
  const bool has_work = needs_watching() || core().deadline() != kNever;
  lock.unlock();
  if (has_work) unpark_();
}

void DeviceShard::report(const transport::Failure& failure) {
  const Router& router = *routers_[std::min<std::size_t>(failure.port, routers_.size()) - 1];
  const Port& port = router.port();
  std::string known;
  if (const auto wrong = failure.cause.as<cause::WrongSourceGid>()) {
    const Gid wanted = wrong->wanted.gid();
    const auto index = port.find(wanted);
    known = index ? fmt::format("GID index {} is {}", *index, wanted.to_string())
                  : fmt::format("this {} does not have {}",
                                port.network().has(wanted) ? "port" : "host", wanted.to_string());
  } else {
    if (faults_.has_rules()) known = rules_behind(failure, faults_.entries());
    if (failure.status == IBV_WC_RETRY_EXC_ERR && faults_.is_port_down(port.number())) {
      known.insert(0, known.empty() ? "the port is down" : "the port is down: ");
    }
  }
  const bool explains_silence = !known.empty();
  if (known.empty())
    known = router.note_on({failure.own_address, failure.peer_address}, failure.cause);
  deferred().add(DeferredWork::kUnwrittenLog);
  log_.explain(failure, {port.describe(failure.own_address), known, explains_silence});
}

void DeviceShard::examine_path(const wire::Path& path, Qpn peer) {
  AfterUnlock::run([=, this] { routers_[path.port - 1]->examine(path, peer); });
}

/// A port that is down has no routes, which is not the news.
std::optional<Cause> DeviceShard::find_path_fault(const wire::Path& path, Duration silence) {
  if (faults_.is_port_down(path.port)) return std::nullopt;
  return routers_[path.port - 1]->fault_of(path, now() - silence);
}

std::optional<bool> DeviceShard::persist(const transport::WriteBack& write_back) {
  const auto finish = [this, write_back] {
    guard_this_thread();
    const bool is_written = write_through(write_back);
    run_locked([&](transport::Shard& shard) { shard.finish_write_back(write_back, is_written); });
  };
  // The end of one flush starts the next, so a stream of them would keep a program's thread.
  AfterUnlock::run([finish, follows_another = AfterUnlock::is_running()] {
    const bool is_handed_on = follows_another && start_own_thread("softhca-flush", finish) == 0;
    if (!is_handed_on) finish();
  });
  return std::nullopt;
}

/// The program may unmap the region meanwhile, and then its pages are elsewhere.
bool DeviceShard::write_through(transport::WriteBack write_back) {
  const auto is_same = [](MutableBytes a, MutableBytes b) {
    return a.data() == b.data() && a.size() == b.size();
  };
  for (;;) {
    const bool is_written = write_to_files(write_back.extents);
    const std::vector<MutableBytes> written = std::exchange(write_back.extents, {});
    const std::scoped_lock lock{*this};
    if (!core().dma().locate(write_back.range, write_back.extents)) return false;
    if (std::ranges::equal(written, write_back.extents, is_same)) return is_written;
  }
}

}  // namespace softhca::runtime
