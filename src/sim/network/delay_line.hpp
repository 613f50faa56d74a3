#pragma once

#include <map>

#include "sim/network/frame.hpp"
#include "sim/network/scheduler.hpp"

namespace softhca::sim {

/// Hands each frame on after a delay of its own.
class DelayLine {
 public:
  DelayLine(Scheduler& scheduler, Sink& far_end)
      : scheduler_{scheduler}, far_end_{far_end}, arrival_{scheduler, [this] { deliver_due(); }} {}

  void launch(FramePtr frame, Duration delay) {
    const Instant due = scheduler_.now() + delay;
    travelling_.emplace(due, std::move(frame));
    arrival_.ring_by(due);
  }

 private:
  void deliver_due() {
    while (!travelling_.empty() && travelling_.begin()->first <= scheduler_.now()) {
      far_end_.accept(std::move(travelling_.extract(travelling_.begin()).mapped()));
    }
    if (!travelling_.empty()) arrival_.ring_by(travelling_.begin()->first);
  }

  Scheduler& scheduler_;
  Sink& far_end_;
  std::multimap<Instant, FramePtr> travelling_;
  Alarm arrival_;
};

}  // namespace softhca::sim
