#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/device/qp_numbers.hpp"
#include "core/faults/fault_plan.hpp"
#include "core/transport/link.hpp"
#include "sim/network/frame.hpp"
#include "torture/dice.hpp"
#include "torture/report.hpp"

namespace softhca::torture {

class Node;

/// Carries packets between nodes, over rings or a lossy network, and keeps account of the harm that
/// it does them. The model excuses a failure only where there was harm enough.
class Network {
 public:
  struct Config {
    Duration latency;
    /// How late a reordered packet or a duplicate may be.
    Duration lateness;
    std::uint32_t window_bytes;
    std::uint32_t run_bytes;
    std::uint32_t ring_slots;
    /// The chance that a socket has no room for a packet.
    double fullness;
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

  std::shared_ptr<transport::Link> make_link(Node& from, const Gid& to);

  /// The packets for `qp` that were lost, repeated, delayed or kept waiting.
  std::uint32_t mishaps(Qpn qp) { return accounts_[qp].mishaps; }
  Instant last_mishap(Qpn qp) { return accounts_[qp].last_mishap; }
  /// The QP waits for a third process, which is stopped. No link shows that to its peer.
  void excuse_silence(Qpn qp) { accounts_[qp].mishaps += kMostAttempts; }
  bool has_packets_for(Qpn qp) { return accounts_[qp].under_way != 0; }
  bool is_empty() const { return under_way_ == 0; }
  /// Whether every packet so far has arrived once, and in order.
  bool is_faithful() const { return is_faithful_; }
  bool has_been_full() const { return has_been_full_; }

 private:
  static constexpr std::uint32_t kMostAttempts = 8;

  class Wire;
  class Ring;
  class Socket;

  struct Account {
    std::uint32_t under_way = 0;
    std::uint32_t mishaps = 0;
    Instant last_mishap{};

    void note_mishap(Instant now) {
      ++mishaps;
      last_mishap = now;
    }
  };

  /// `on_read` is called when the packet has left its place in the link.
  void launch(Node& to, const sim::Frame& frame, Duration delay, std::function<void()> on_read);
  void send_through_faults(Node& from, sim::Frame& frame, const wire::Packet& packet);
  void note_harm(const sim::Frame& frame, std::string_view harm);

  sim::Scheduler& scheduler_;
  Dice& dice_;
  Config config_;
  std::vector<Node*> nodes_;
  std::map<Qpn, Account> accounts_;
  std::uint32_t under_way_ = 0;
  bool is_faithful_ = true;
  bool has_been_full_ = false;
};

}  // namespace softhca::torture
