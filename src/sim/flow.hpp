#pragma once

#include "sim/network/endpoint.hpp"
#include "sim/network/switched_network.hpp"
#include "sim/plan.hpp"

namespace softhca::sim {

/// A program that connects two queue pairs, streams RDMA WRITEs from one to the other, and
/// destroys them.
class Flow {
 public:
  enum class State { kWaiting, kRunning, kCompleted, kStopped, kFailed };

  /// Counts `unfinished` down when it ends.
  Flow(Scheduler& scheduler, SwitchedNetwork& network, const FlowPlan& plan,
       const Endpoint::Config& config, std::size_t& unfinished);

  const FlowPlan& plan() const { return plan_; }
  State state() const { return state_; }
  /// kNever until it has ended.
  Instant end() const { return end_; }
  /// The bytes that have been placed at the receiver, each counted once.
  std::uint64_t delivered();
  /// The latest that its sender measured; 0 if there is none or the flow is not running.
  Duration round_trip() const;

 private:
  struct Ends {
    Ends(Host& from, Host& to, const Endpoint::Config& config)
        : sender{from, config}, receiver{to, config} {}

    Endpoint sender;
    Endpoint receiver;
  };

  void wake();
  void begin();
  void post_more();
  void finish(State state);

  Scheduler& scheduler_;
  SwitchedNetwork& network_;
  FlowPlan plan_;
  Endpoint::Config config_;
  std::size_t& unfinished_;
  State state_ = State::kWaiting;
  Instant end_ = kNever;
  std::unique_ptr<Ends> ends_;
  std::uint64_t unposted_;
  std::uint32_t outstanding_ = 0;
  std::uint64_t packets_delivered_ = 0;
  Alarm alarm_;
};

}  // namespace softhca::sim
