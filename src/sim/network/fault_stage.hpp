#pragma once

#include "core/faults/fault_plan.hpp"
#include "sim/network/delay_line.hpp"

namespace softhca::sim {

/// Applies the rules of `softhca run --fault` to what reaches one host. At that end of a path,
/// a delay cannot upset the switches' flow control.
class FaultStage final : public Sink {
 public:
  FaultStage(Scheduler& scheduler, std::uint64_t seed, std::span<const adapter::FaultRule> rules,
             Sink& host);

  void accept(FramePtr frame) override;

  const adapter::FaultPlan& plan() const { return plan_; }
  std::uint64_t dropped() const { return dropped_; }
  std::uint64_t marked() const { return marked_; }

 private:
  Scheduler& scheduler_;
  adapter::FaultPlan plan_;
  DelayLine line_;
  std::uint64_t dropped_ = 0;
  std::uint64_t marked_ = 0;
};

}  // namespace softhca::sim
