#pragma once

#include "core/transport/scoreboard.hpp"
#include "core/transport/timer.hpp"

namespace softhca::transport {

class Governor;
class Requester;

/// Mends losses faster than the standard's go-back-N and timeout can. A requester has one from its
/// first loss on, so a clear network never pays for it. It spends no retries: the timeout goes on
/// running, and alone decides when to give up.
///
/// - If the peer holds what comes after a gap, and reports it, only the gap is sent again.
/// - After a short silence it probes with a duplicate or two, which any peer answers.
class Repair {
 public:
  Repair(Requester& requester, Governor& governor, TimerQueue& timers);

  void on_report(const GapReport& report);
  void on_acknowledged(std::uint32_t packets);
  void on_going_back();
  /// Call when a packet has been sent.
  void keep_watch();
  /// The peer has been silent for a whole timeout. Probes stop until it answers.
  void on_timeout() { is_silent_ = true; }

  /// Returns whether none is left.
  bool resend_missing();

 private:
  void on_timer();
  void probe();
  void update_window();

  Requester& requester_;
  Governor& governor_;
  Scoreboard scoreboard_;
  Timer timer_;
  /// Since the timer was started.
  bool has_heard_ = false;
  bool is_silent_ = false;
  std::uint8_t unanswered_probes_ = 0;
};

}  // namespace softhca::transport
