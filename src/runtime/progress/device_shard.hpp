#pragma once

#include "core/device/qp_numbers.hpp"
#include "core/progress/ping_pong_detector.hpp"
#include "core/progress/poll_activity.hpp"
#include "core/progress/shard_driver.hpp"
#include "os/after_unlock.hpp"
#include "os/spin_lock.hpp"
#include "runtime/observe/capture.hpp"
#include "runtime/observe/faults.hpp"
#include "runtime/routing/shard_links.hpp"

namespace softhca::runtime {

/// A ShardDriver on a real host, with its lock and its links.
/// Threads that keep to their own completion queues keep to their own shards.
///
/// A thread holds one shard's lock at a time. Everything here needs it, unless it says otherwise.
class alignas(2 * transport::kCacheLine) DeviceShard final : private progress::ShardDriver::Host,
                                                             private ShardLinks::Owner {
 public:
  /// `unpark` tells the progress thread of work that nobody else has seen.
  DeviceShard(adapter::ShardIndex index, const Settings& settings, transport::KeyTable& keys,
              const Routers& routers, Faults& faults, Capture& capture, Log& log,
              std::function<void()> unpark);

  /// Needs no lock.
  adapter::ShardIndex index() const { return index_; }

  void lock() {
    if (!own_lock_.try_lock()) [[unlikely]]
      wait_and_lock();
    AfterUnlock::on_locked();
  }
  /// Fails also if the shard has another's lock, since it has been joined to that.
  bool try_own_lock() {
    if (!own_lock_.try_lock()) [[unlikely]]
      return false;
    AfterUnlock::on_locked();
    return true;
  }
  bool try_lock() {
    const bool is_locked = lock_.load(std::memory_order_relaxed)->try_lock();
    if (is_locked) AfterUnlock::on_locked();
    return is_locked;
  }
  /// Then does what has been left for afterwards, which may lock a shard.
  void unlock() {
    unlock_with_no_failure_seen();
    log_.finish_writing();
  }
  /// For a caller that shows the program no failure, and so need not wait for the log to tell of
  /// one.
  void unlock_with_no_failure_seen() {
    if (release()) [[unlikely]]
      AfterUnlock::run_waiting();
  }
  /// The first half of that. Returns whether the caller must do the second.
  [[nodiscard]] bool release() {
    lock_.load(std::memory_order_relaxed)->unlock();
    return AfterUnlock::on_unlocked();
  }
  /// Needs no lock.
  bool is_wanted() const { return lock_.load(std::memory_order_relaxed)->is_wanted(); }

  /// From now on both shards, and those joined to either, have one lock and are served together.
  /// Call with neither locked, from one thread at a time.
  void join(DeviceShard& other);

  progress::ShardDriver& driver() { return driver_; }
  transport::Shard& core() { return driver_.shard(); }
  transport::DeferredWork& deferred() { return core().deferred(); }
  progress::PingPongDetector& ping_pong() { return ping_pong_; }
  /// PollActivity says which of its functions need the lock.
  progress::PollActivity& activity() { return activity_; }

  // As those of ShardDriver and OutgoingRings, for all the shards that are joined.
  bool serve(bool will_return = false) {
    const bool has_moved = driver_.take_arrivals(will_return);
    return finish_serving(will_return) || has_moved;
  }
  bool finish_serving(bool will_return) {
    const bool has_moved = driver_.finish_serving();
    if (next_ != this) [[unlikely]]
      return serve_joined(will_return) || has_moved;
    return has_moved;
  }
  void advance(Instant now);
  bool wake_idle_readers(Instant now,
                         Duration patience = transport::OutgoingRings::kPatienceWithReader);
  bool request_doorbells(transport::Doorbell doorbell = transport::Doorbell::kProgressThread);

  // As those of ShardDriver, for this shard alone.
  void flush() { driver_.flush(); }
  void deliver(const transport::Arrival& packet) { driver_.deliver(packet); }
  void finish_network_batch();
  bool needs_watching() const { return driver_.needs_watching(); }
  /// Needs no lock.
  bool uses_network() const { return driver_.uses_network(); }
  void update_tap() { driver_.update_tap(faults_, capture_); }
  void on_hang_up(const PeerChannel& peer);
  void forget_routes() { links_.forget_routes(); }

  void on_signaled_write() {
    ping_pong_.on_write_posted(core().silent_writes());
    if (awaits_answer()) deferred().add(transport::DeferredWork::kLingering);
  }
  bool awaits_answer() { return ping_pong_.awaits_answer(core().silent_writes()); }
  /// Takes back the notes of deferred work whose reason has passed.
  void review_deferred_work();
  /// Sends what a post has left, unlocks, and tells the progress thread if that is parked.
  void flush_and_unlock();

  // A firmware command works between these two.
  void begin_command();
  void finish_command();

  // For ShardTable. These need no lock.
  bool is_in_use() const { return is_in_use_; }
  void mark_in_use() { is_in_use_ = true; }

  /// Returns once the batch in progress has been acknowledged. It does not wait long for a thread
  /// that may be suspended. Needs no lock.
  void wait_for_batch();

  // Call these two with the shard unlocked.
  /// Returns whether the range of a persistent flush has been written to its files.
  bool write_through(transport::WriteBack write_back);
  Result<> prepare_link(const wire::Path& path, Qpn destination) {
    return links_.prepare(path, destination);
  }

 private:
  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination) override {
    return links_.link_to(path, destination);
  }
  void run_locked(const std::function<void(transport::Shard&)>& action) override;
  void report(const transport::Failure& failure) override;
  void report_drop(const transport::Failure& drop) override { report(drop); }
  void examine_path(const wire::Path& path, Qpn peer) override;
  std::optional<Cause> find_path_fault(const wire::Path& path, Duration silence) override;
  std::optional<bool> persist(const transport::WriteBack& write_back) override;
  void flush_network() override { links_.flush(); }
  bool has_unsent_datagrams() const override { return links_.has_unsent_datagrams(); }

  void wait_and_lock();
  void note_network_use();
  bool serve_joined(bool will_return);

  template <typename Action>
  void for_each_joined(Action action) {
    DeviceShard* shard = this;
    do {
      action(*shard);
      shard = shard->next_;
    } while (shard != this);
  }

  SpinLock own_lock_;
  std::atomic<SpinLock*> lock_ = &own_lock_;
  adapter::ShardIndex index_;
  Log& log_;
  /// Joined shards form a circle.
  DeviceShard* next_ = this;
  progress::PingPongDetector ping_pong_;
  progress::PollActivity activity_;
  progress::ShardDriver driver_;
  ShardLinks links_;
  const Routers& routers_;
  Faults& faults_;
  Capture& capture_;
  std::function<void()> unpark_;
  std::atomic<bool> is_in_use_ = false;
};

}  // namespace softhca::runtime
