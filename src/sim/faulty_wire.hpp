#pragma once

#include "sim/network/delay_line.hpp"
#include "sim/network/random.hpp"

namespace softhca::sim {

/// One direction of a path of unlimited speed that delays, loses, reorders, duplicates and marks.
class FaultyWire final : public Sink {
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

  FaultyWire(Scheduler& scheduler, Random& random, const Faults& faults, Sink& far_end);

  void accept(FramePtr frame) override;

  Faults& faults() { return faults_; }

 private:
  Random& random_;
  Faults faults_;
  DelayLine line_;
};

}  // namespace softhca::sim
