#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/device/qp_numbers.hpp"
#include "core/faults/packet_recorder.hpp"
#include "core/transport/ring/ring.hpp"
#include "sim/network/frame.hpp"
#include "torture/dice.hpp"
#include "torture/report.hpp"

namespace softhca::torture {

class Node;

/// What lies between the nodes: sockets, and the memory of rings. It harms no packet itself, but
/// keeps account of what the nodes' taps do. The model excuses a failure only where there was harm
/// enough.
class Network final : public adapter::PacketRecorder {
 public:
  struct Config {
    /// Of a datagram, and of a doorbell.
    Duration latency;
    std::uint32_t window_bytes;
    /// The chance that a socket has no room for a packet.
    double fullness;
    /// As --pcap does, this puts a tap in before there is any rule.
    bool is_captured;
  };

  Network(sim::Scheduler& scheduler, Dice& dice, const Config& config)
      : scheduler_{scheduler}, dice_{dice}, config_{config} {}

  sim::Scheduler& scheduler() const { return scheduler_; }
  Dice& dice() const { return dice_; }
  Duration latency() const { return config_.latency; }

  /// Returns the node's index.
  std::uint32_t add(Node& node);
  /// Null if no node has that number.
  Node* owner_of(Qpn qp) const;
  static adapter::Block block_of_node(std::uint32_t index) { return index + 1; }
  /// Null for a multicast group.
  Node* node_at(const Gid& address) const;

  std::shared_ptr<transport::Link> make_socket(Node& from);
  std::shared_ptr<transport::Ring> make_ring();
  /// Traces and counts what has been published in the rings since the last call.
  void survey_rings();

  /// The packets for `qp` that were lost, repeated, delayed or kept waiting.
  std::uint32_t mishaps(Qpn qp) { return accounts_[qp].mishaps; }
  Instant last_mishap(Qpn qp) { return accounts_[qp].last_mishap; }
  /// The QP waits for a third process, which is stopped. No link shows that to its peer.
  void excuse_silence(Qpn qp) { accounts_[qp].mishaps += kMostAttempts; }
  /// The listener drops a request unanswered, as Linux does.
  void note_full_backlog() { accounts_[kManagementQpn].note_mishap(scheduler_.now()); }
  void note_harm(const wire::Header& header, std::string_view harm);
  /// A ring into the shard of `qp` may have had no room.
  void note_full_ring(Qpn qp) { full_rings_.insert(first_of_shard(qp)); }

  bool has_packets_for(Qpn qp);
  bool is_empty() const;
  /// Whether every packet so far has arrived once, and in order.
  bool is_faithful() const { return is_faithful_; }
  /// Whether a link may ever have had no room for a packet to `qp`.
  bool has_been_full_for(Qpn qp) {
    return accounts_[qp].has_met_full_socket || full_rings_.contains(first_of_shard(qp));
  }

  bool is_on() const override { return config_.is_captured; }
  void record_fate(const wire::Header& header, const adapter::PacketFate& fate) override;
  void record_sent(const wire::Path& path, const wire::Packet& packet,
                   adapter::PacketRemark remark) override;
  void record_received(const transport::Arrival& /*arrival*/) override {}

 private:
  static constexpr std::uint32_t kMostAttempts = 8;

  class Socket;

  struct Account {
    // The packets that are under way. Those in rings are found by looking.
    std::uint32_t in_sockets = 0;
    std::uint32_t in_taps = 0;
    /// When `in_taps` last rose from 0.
    Instant in_taps_since{};
    std::uint32_t mishaps = 0;
    Instant last_mishap{};
    bool has_met_full_socket = false;

    void note_mishap(Instant now) {
      ++mishaps;
      last_mishap = now;
    }
  };

  struct WatchedRing {
    std::shared_ptr<transport::Ring> memory;
    std::uint32_t surveyed = 0;
  };

  static Qpn first_of_shard(Qpn qp) {
    return adapter::first_qpn(adapter::block_of(qp), adapter::shard_of(qp));
  }
  void launch(Node& to, const sim::Frame& frame);

  sim::Scheduler& scheduler_;
  Dice& dice_;
  Config config_;
  std::vector<Node*> nodes_;
  std::vector<WatchedRing> rings_;
  std::map<Qpn, Account> accounts_;
  bool is_faithful_ = true;
  std::set<Qpn> full_rings_;
};

}  // namespace softhca::torture
