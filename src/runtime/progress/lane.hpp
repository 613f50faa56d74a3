#pragma once

#include <vector>

#include "os/spin_lock.hpp"
#include "runtime/links/ring/ring_reader.hpp"
#include "runtime/progress/batch_marker.hpp"
#include "runtime/progress/ping_pong_detector.hpp"
#include "runtime/progress/poll_activity.hpp"
#include "runtime/routing/links.hpp"

namespace softhca::runtime {

class Tap;

/// A shard of the transport on a real host: with its lock, its links and the rings that feed it.
/// Threads that keep to their own completion queues keep to their own lanes.
///
/// A thread holds one lane's lock at a time. Everything here needs it, unless it says otherwise.
class alignas(2 * kCacheLine) Lane final : public transport::Environment {
 public:
  Lane(const Surroundings& surroundings, transport::KeyTable& keys);
  ~Lane() override;

  void lock() {
    for (;;) {
      SpinLock* current = lock_.load(std::memory_order_relaxed);
      current->lock();
      if (keep_if_current(*current)) [[likely]]
        return;
    }
  }
  bool try_lock() {
    SpinLock* current = lock_.load(std::memory_order_relaxed);
    return current->try_lock() && keep_if_current(*current);
  }
  void unlock() { lock_.load(std::memory_order_relaxed)->unlock(); }
  /// Needs no lock.
  bool is_wanted() const { return lock_.load(std::memory_order_relaxed)->is_wanted(); }

  /// From now on both lanes, and those joined to either, have one lock and are served together.
  /// Call with neither locked, from one thread at a time.
  void join(Lane& other);

  transport::Shard& shard() { return shard_; }
  PingPongDetector& ping_pong() { return ping_pong_; }
  BatchMarker& batch() { return batch_; }
  /// Has rules of its own.
  PollActivity& activity() { return activity_; }

  /// Takes a batch from each ring, answers, and continues what was held up. Returns whether
  /// anything moved.
  bool serve() {
    bool moved = false;
    for_each_joined([&](Lane& lane) { moved |= lane.serve_alone(); });
    return moved;
  }

  /// Sends what is due. Call before unlocking if the shard may have sent or received anything: the
  /// program may end as soon as it sees a completion, and the sender must have its acknowledgement.
  void flush() {
    shard_.send_acknowledgements();
    links_.flush();
  }
  /// Call finish_network_batch() after the last, before unlocking.
  void deliver(const transport::Arrival& packet) {
    batch_.begin();
    shard_.deliver(packet);
  }
  void finish_network_batch();

  /// Runs the timers.
  void advance(Instant now);
  /// Whether something waits that no packet and no timer will announce.
  bool needs_watching() const { return shard_.is_blocked() || links_.has_unsent_packets(); }
  bool nudge_idle_readers(Instant now);
  /// Returns whether any had yet to be requested.
  bool request_doorbells();
  /// Needs no lock.
  bool uses_network() const { return uses_network_.load(std::memory_order_relaxed); }

  /// Puts a tap in, or brings it up to date, if fault rules or a capture need one.
  void update_tap();
  /// Sends the packets that fault rules are delaying, for a process that is about to exit.
  void release_held_packets();

  void add_ring(RingReader ring) { rings_.push_back(std::move(ring)); }
  void on_hang_up(const Peer& peer);

  /// What the program's polls have found, for the poller to keep.
  struct Idleness {
    std::uint32_t empty_polls = 0;
    Instant since{};
    /// Stands for the last thread that polled in vain.
    std::atomic<const void*> thread = nullptr;
  };
  Idleness& idleness() { return idleness_; }

  Result<> prepare_link(const wire::Path& path, Qpn destination) {
    return links_.prepare(path, destination);
  }
  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination) override;
  void report(const transport::Failure& failure) override;
  Instant timestamp() override;
  bool persist(MutableBytes memory) override;

 private:
  /// The lane may have been joined to another while we waited.
  bool keep_if_current(SpinLock& taken) {
    if (lock_.load(std::memory_order_relaxed) == &taken) return true;
    taken.unlock();
    return false;
  }

  bool serve_alone() {
    bool has_read = false;
    for (RingReader& ring : rings_) {
      if (!ring.has_packets()) continue;
      batch_.begin();
      ring.read_into(shard_);
      has_read = true;
    }
    if (!has_read) return needs_watching() && catch_up();
    finish_batch();
    return true;
  }
  void finish_batch();
  bool catch_up();
  void note_network_use();

  template <typename Action>
  void for_each_joined(Action action) {
    Lane* lane = this;
    do action(*lane);
    while ((lane = lane->next_) != this);
  }

  SpinLock own_lock_;
  std::atomic<SpinLock*> lock_ = &own_lock_;
  /// Joined lanes form a circle.
  Lane* next_ = this;
  std::vector<RingReader> rings_;
  BatchMarker batch_;
  PingPongDetector ping_pong_;
  Idleness idleness_;
  std::atomic<bool> uses_network_ = false;
  PollActivity activity_;
  const Surroundings& surroundings_;
  Links links_;
  transport::Shard shard_;
  std::unique_ptr<Tap> tap_;
  std::unique_ptr<transport::Placer> placer_;
};

}  // namespace softhca::runtime
