#pragma once

#include <vector>

#include "core/device/firmware.hpp"
#include "core/faults/delay_queue.hpp"
#include "core/progress/shard_driver.hpp"
#include "sim/network/platform.hpp"
#include "sim/network/scheduler.hpp"

namespace softhca::sim {

/// The product's firmware, transport and shard driver, with a simulated clock and one simulated
/// port.
class Host final : public Sink, public Platform, private progress::ShardDriver::Host {
 public:
  struct Config {
    transport::Link::Limits limits{.window_bytes = 1 << 30};
    std::uint32_t port_mtu = wire::kMaxMtu;
    /// If not, frames leave the payloads of messages behind, which saves time and memory.
    bool carries_data = true;
    congestion::Parameters congestion;
    /// Applied to what reaches the host. At that end of a path, a delay cannot upset the switches'
    /// flow control.
    std::span<const adapter::FaultRule> faults;
    std::uint64_t fault_seed = 0;
  };

  /// Hosts may share `keys`, if it does not matter that the key of one is then valid on all.
  Host(Scheduler& scheduler, transport::KeyTable& keys, std::uint32_t index, const Config& config);

  /// Where its packets go.
  void plug_into(Sink& network) { network_ = &network; }
  void accept(FramePtr frame) override;

  /// Runs `work`, which may use the queue pairs, at the present time.
  template <typename Work>
  void act(const Work& work) {
    driver_.advance(scheduler_.now());
    work();
    settle();
  }
  /// The network has room again.
  void poke() {
    act([] {});
  }

  template <typename Command>
  auto run(const Command& command) {
    return firmware_.run(context_id_, command);
  }
  /// With every right, for as long as the host lives.
  Key register_memory(std::uintptr_t start, std::uint64_t length);

  /// Its one protection domain.
  adapter::Handle domain() const { return domain_; }
  transport::Shard& shard() { return driver_.shard(); }
  const std::vector<transport::Failure>& failures() const { return failures_; }
  const adapter::FaultPlan& faults() const { return faults_; }
  /// These two count what fault rules have done.
  std::uint64_t dropped() const { return dropped_; }
  std::uint64_t marked() const { return marked_; }
  /// What the link says of the far end when a request times out.
  void set_peer_state(transport::PeerState state) { peer_state_ = state; }

 private:
  class Port;

  /// One shard stands for all, since they would only take turns at the port.
  transport::Shard& lock_shard(adapter::ShardIndex /*index*/) override { return shard(); }
  Result<adapter::Block> claim_block() override;

  std::shared_ptr<transport::Link> link_to(const wire::Path&, Qpn) override { return port_; }
  void report(const transport::Failure& failure) override { failures_.push_back(failure); }

  void deliver(const Frame& frame);
  void release_delayed_frames();
  void settle();

  Scheduler& scheduler_;
  bool carries_data_;
  Sink* network_ = nullptr;
  adapter::Block last_block_ = 0;
  /// One link serves every destination, so all queue pairs take turns on it.
  std::shared_ptr<transport::Link> port_;
  transport::PeerState peer_state_ = transport::PeerState::kUnknown;
  progress::ShardDriver driver_;
  adapter::Firmware firmware_;
  adapter::ContextId context_id_ = *firmware_.run({}, adapter::command::OpenContext{});
  adapter::Handle domain_ = *firmware_.run(context_id_, adapter::command::AllocateDomain{});
  Alarm deadline_;
  std::vector<std::uint8_t> incoming_;
  std::vector<transport::Failure> failures_;
  adapter::FaultPlan faults_;
  adapter::DelayQueue<Frame> delayed_;
  Alarm release_;
  std::uint64_t dropped_ = 0;
  std::uint64_t marked_ = 0;
};

}  // namespace softhca::sim
