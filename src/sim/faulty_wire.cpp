#include "sim/faulty_wire.hpp"

namespace softhca::sim {

FaultyWire::FaultyWire(Scheduler& scheduler, Random& random, const Faults& faults, Sink& far_end)
    : scheduler_{scheduler},
      random_{random},
      faults_{faults},
      far_end_{far_end},
      arrival_{scheduler, [this] { deliver_due(); }} {}

void FaultyWire::accept(FramePtr frame) {
  if (random_.chance(faults_.drop)) {
    ++tally_.dropped;
    return;
  }
  if (random_.chance(faults_.mark)) frame->mark();
  if (random_.chance(faults_.duplicate)) {
    ++tally_.duplicated;
    launch(std::make_unique<Frame>(*frame), random_.up_to(faults_.lateness));
  }
  const bool is_late = random_.chance(faults_.reorder);
  tally_.reordered += is_late ? 1 : 0;
  launch(std::move(frame), is_late ? random_.up_to(faults_.lateness) : 0ns);
}

void FaultyWire::launch(FramePtr frame, Duration lateness) {
  const Instant due = scheduler_.now() + faults_.delay + lateness;
  travelling_.emplace(due, std::move(frame));
  arrival_.ring_by(due);
}

void FaultyWire::deliver_due() {
  while (!travelling_.empty() && travelling_.begin()->first <= scheduler_.now()) {
    far_end_.accept(std::move(travelling_.extract(travelling_.begin()).mapped()));
  }
  if (!travelling_.empty()) arrival_.ring_by(travelling_.begin()->first);
}

}  // namespace softhca::sim
