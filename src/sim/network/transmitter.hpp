#pragma once

#include <deque>

#include "sim/network/frame.hpp"
#include "sim/network/scheduler.hpp"

namespace softhca::sim {

struct Cable {
  /// In bits per second.
  double rate;
  Duration delay;
};

/// One direction of a cable, with the queues of the port that feeds it. Control frames go first,
/// and are never paused.
class Transmitter {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// A data frame has left the queue, and its first bit is about to go.
    virtual void on_departure(Transmitter& /*port*/, Frame& /*frame*/) {}
    /// After is_idle() has said no, it would now say yes.
    virtual void on_idle() {}
  };

  Transmitter(Scheduler& scheduler, const Cable& cable, Owner& owner);

  void connect(Sink& far_end) { far_end_ = &far_end; }
  void send(FramePtr frame);
  /// Whether a data frame would leave at once.
  bool is_idle();
  /// Sent by the far end, so it takes effect after the cable's delay.
  void signal_pause(bool pauses);

  const Cable& cable() const { return cable_; }
  /// These two count data frames, as they are on the wire.
  std::uint64_t queued_bytes() const { return queued_bytes_; }
  std::uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  struct Travelling {
    Instant arrival;
    FramePtr frame;
  };
  struct PauseSignal {
    Instant arrival;
    bool pauses;
  };

  void serve();
  void launch(FramePtr frame);
  void deliver();
  void obey_signals();

  Scheduler& scheduler_;
  Cable cable_;
  Owner& owner_;
  Sink* far_end_ = nullptr;
  Instant busy_until_{};
  /// Time is counted in nanoseconds, and a frame takes some fraction of one more.
  double unspent_nanoseconds_ = 0;
  bool is_paused_ = false;
  bool is_awaited_ = false;
  std::uint64_t queued_bytes_ = 0;
  std::uint64_t sent_bytes_ = 0;
  std::deque<FramePtr> control_;
  std::deque<FramePtr> data_;
  std::deque<Travelling> travelling_;
  std::deque<PauseSignal> signals_;
  Alarm free_;
  Alarm arrival_;
  Alarm signal_;
};

}  // namespace softhca::sim
