#include "unit/transport/faulty_wire.hpp"

namespace softhca::transport::testing {

FaultyWire::FaultyWire(sim::Scheduler& scheduler, sim::Random& random, const Faults& faults,
                       Sink& far_end)
    : scheduler_{scheduler},
      random_{random},
      faults_{faults},
      far_end_{far_end},
      arrival_{scheduler, [this] { deliver_due(); }} {}

void FaultyWire::accept(sim::FramePtr frame) {
  if (random_.chance(faults_.drop)) return;
  if (random_.chance(faults_.mark)) frame->mark();
  if (random_.chance(faults_.duplicate)) launch(*frame, random_.up_to(faults_.lateness));
  const bool is_late = random_.chance(faults_.reorder);
  launch(std::move(*frame), is_late ? random_.up_to(faults_.lateness) : 0ns);
}

void FaultyWire::launch(sim::Frame frame, Duration lateness) {
  travelling_.add(std::move(frame), {.delay = faults_.delay + lateness}, scheduler_.now());
  arrival_.ring_by(travelling_.deadline());
}

void FaultyWire::deliver_due() {
  while (travelling_.due(scheduler_.now()) != nullptr) {
    far_end_.accept(std::make_unique<sim::Frame>(travelling_.pop().packet));
  }
  arrival_.ring_by(travelling_.deadline());
}

}  // namespace softhca::transport::testing
