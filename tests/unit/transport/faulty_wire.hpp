#pragma once

#include "core/faults/delay_queue.hpp"
#include "sim/network/frame.hpp"
#include "sim/network/random.hpp"
#include "sim/network/scheduler.hpp"

namespace softhca::transport::testing {

/// One direction of a path of unlimited speed that delays, loses, reorders, duplicates and marks.
/// Unlike a fault rule, it can be changed at any moment, and makes a packet late by a random time.
class FaultyWire final : public sim::Sink {
 public:
  struct Faults {
    Duration delay = 5us;
    /// Probabilities for each frame.
    double drop = 0;
    double reorder = 0;
    double duplicate = 0;
    /// As a congested switch does.
    double mark = 0;
    /// A reordered frame or a duplicate comes up to this much late.
    Duration lateness = 50us;
  };

  FaultyWire(sim::Scheduler& scheduler, sim::Random& random, const Faults& faults, Sink& far_end);

  void accept(sim::FramePtr frame) override;

  Faults& faults() { return faults_; }

 private:
  void launch(sim::Frame frame, Duration lateness);
  void deliver_due();

  sim::Scheduler& scheduler_;
  sim::Random& random_;
  Faults faults_;
  Sink& far_end_;
  adapter::DelayQueue<sim::Frame> travelling_;
  sim::Alarm arrival_;
};

}  // namespace softhca::transport::testing
