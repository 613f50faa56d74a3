#include "sim/faulty_wire.hpp"

namespace softhca::sim {

FaultyWire::FaultyWire(Scheduler& scheduler, Random& random, const Faults& faults, Sink& far_end)
    : random_{random}, faults_{faults}, line_{scheduler, far_end} {}

void FaultyWire::accept(FramePtr frame) {
  if (random_.chance(faults_.drop)) return;
  if (random_.chance(faults_.mark)) frame->mark();
  if (random_.chance(faults_.duplicate)) {
    line_.launch(std::make_unique<Frame>(*frame), faults_.delay + random_.up_to(faults_.lateness));
  }
  const bool is_late = random_.chance(faults_.reorder);
  line_.launch(std::move(frame), faults_.delay + (is_late ? random_.up_to(faults_.lateness) : 0ns));
}

}  // namespace softhca::sim
