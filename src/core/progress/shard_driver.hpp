#pragma once

#include <forward_list>

#include "core/faults/tap.hpp"
#include "core/progress/batch_marker.hpp"
#include "core/transport/ring/outgoing_rings.hpp"
#include "core/transport/ring/ring_reader.hpp"
#include "core/transport/shard.hpp"

namespace softhca::progress {

/// Moves a shard's packets: it reads the shard's rings, has it answer, publishes what it wrote,
/// runs its timers, and puts the tap in. A real host, the simulator and the torture test all use
/// it.
///
/// One thread at a time may call it, unless a function says otherwise.
class ShardDriver final : private transport::Environment {
 public:
  /// What a shard needs from the machine that it runs on.
  class Host {
   public:
    virtual ~Host() = default;

    // As in transport::Environment. The ring links come from outgoing_rings().
    virtual std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination) = 0;
    virtual void report(const transport::Failure& failure) = 0;
    virtual void report_drop(const transport::Failure& /*drop*/) {}
    virtual void examine_path(const wire::Path& /*path*/, Qpn /*peer*/) {}
    virtual std::optional<Cause> find_path_fault(const wire::Path& /*path*/, Duration /*silence*/) {
      return std::nullopt;
    }
    virtual std::optional<bool> persist(const transport::WriteBack& /*write_back*/) { return true; }

    // For links that gather datagrams. Called only after note_network_use(), so that a message on
    // a ring costs no indirect call.
    virtual void flush_network() {}
    virtual bool has_unsent_datagrams() const { return false; }
  };

  ShardDriver(Host& host, const Clock& clock, transport::KeyTable& keys, double timeout_scale = 1)
      : host_{host},
        clock_{clock},
        shard_{*this, keys, timeout_scale},
        outgoing_{clock, shard_.deferred()} {}

  transport::Shard& shard() { return shard_; }
  transport::OutgoingRings& outgoing_rings() { return outgoing_; }
  BatchMarker& batch() { return batch_; }

  /// Takes a batch from each ring, answers, and continues what was held up. Returns whether
  /// anything moved. A caller that `will_return` soon lets acknowledgements come with the answers.
  bool serve(bool will_return = false) {
    const bool has_moved = take_arrivals(will_return);
    return finish_serving() || has_moved;
  }

  // The two halves of serve(). With no deferred work, end_batch() will do for the second.
  bool take_arrivals(bool will_return) {
    bool has_moved = false;
    for (transport::RingReader& ring : incoming_) {
      if (!ring.has_packets()) continue;
      batch_.begin();
      ring.read();
      has_moved = true;
    }
    return outgoing_.take_cursors(will_return) || has_moved;
  }
  bool finish_serving() {
    if (has_leftovers()) return catch_up();
    end_batch();
    return false;
  }
  /// Between the two, for a caller that has not kept the answer of the first.
  bool may_have_moved() const { return batch_.is_open() || outgoing_.is_awaiting(); }
  void end_batch() {
    assert(!shard_.owes_acknowledgements() && !needs_watching());
    batch_.end();
  }

  /// For a packet from the network. Call finish_batch() after the last, before unlocking.
  void deliver(const transport::Arrival& packet) {
    batch_.begin();
    shard_.deliver(packet);
  }
  void finish_batch();

  /// Sends what is due. Call before unlocking if the shard may have sent or received anything: the
  /// program may end as soon as it sees a completion, and the sender must have its acknowledgement.
  void flush() {
    shard_.send_acknowledgements();
    flush_links();
  }

  /// Runs the timers. Call by the shard's deadline().
  void advance(Instant now);
  /// Whether something waits that no packet and no timer will announce.
  bool needs_watching() const {
    return shard_.is_blocked() || outgoing_.has_unpublished() ||
           (uses_network() && host_.has_unsent_datagrams());
  }

  void add_ring(std::unique_ptr<transport::RingPeer> writer, std::shared_ptr<transport::Ring> ring);
  /// Asks the far end of each ring for a doorbell. Returns whether any had yet to be asked.
  bool request_doorbells(transport::Doorbell doorbell = transport::Doorbell::kProgressThread);
  /// Delivers what the peer left in its rings, and forgets its rings in both directions.
  void on_hang_up(transport::PeerId peer);

  void note_network_use() {
    uses_network_ = true;
    shard_.deferred().add(transport::DeferredWork::kNetwork);
  }
  /// Any thread may ask.
  bool uses_network() const { return uses_network_.load(std::memory_order_relaxed); }

  /// Puts a tap in, or brings it up to date, if the rules or the recorder need one.
  void update_tap(adapter::FaultInjector& faults, adapter::PacketRecorder& recorder);
  /// Sends the packets that fault rules are delaying, for a process that is about to exit.
  void release_delayed_packets();

 private:
  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination) override;
  void report(const transport::Failure& failure) override { host_.report(failure); }
  void report_drop(const transport::Failure& drop) override { host_.report_drop(drop); }
  void examine_path(const wire::Path& path, Qpn peer) override { host_.examine_path(path, peer); }
  std::optional<Cause> find_path_fault(const wire::Path& path, Duration silence) override {
    return host_.find_path_fault(path, silence);
  }
  Instant timestamp() override { return clock_.now(); }
  std::optional<bool> persist(const transport::WriteBack& write_back) override {
    return host_.persist(write_back);
  }

  void flush_links() {
    outgoing_.publish();
    if (uses_network()) host_.flush_network();
  }
  bool has_leftovers() {
    return shard_.deferred().has(transport::DeferredWork::kQueued) ||
           (uses_network() && host_.has_unsent_datagrams());
  }
  /// Continues what was held up, and returns whether that sent anything.
  bool catch_up();

  std::forward_list<transport::RingReader> incoming_;
  BatchMarker batch_;
  std::atomic<bool> uses_network_ = false;
  Host& host_;
  const Clock& clock_;
  transport::Shard shard_;
  transport::OutgoingRings outgoing_;
  std::unique_ptr<adapter::Tap> tap_;
};

}  // namespace softhca::progress
