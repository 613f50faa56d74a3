#pragma once

#include "core/lossy/scoreboard.hpp"
#include "core/lossy/send_window.hpp"

namespace softhca::transport {

/// Mends losses faster than the standard's go-back-N and timeout can. A requester has one from its
/// first loss on, so a clear network never pays for it. It spends no retries: the timeout goes on
/// running, and alone decides when to give up.
///
/// - If the peer holds what comes after a gap, and reports it, only the gap is sent again.
/// - After a short silence it probes with a duplicate or two, which any peer answers.
class SelectiveRepeat {
 public:
  /// The requester. Positions count from its first unacknowledged packet.
  class Sender {
   public:
    virtual ~Sender() = default;
    /// The position of the next packet that will be sent for the first time.
    virtual std::uint32_t ever_sent() const = 0;
    /// Sends the packet in flight at `position` again. Returns the PSNs that it covers, or 0.
    virtual std::uint32_t resend(std::uint32_t position) = 0;
    /// Scales `patience` as timeouts are scaled. Nothing if there are to be no probes.
    virtual std::optional<Duration> wait_before_probe(Duration patience) const = 0;
    virtual void count_probe() = 0;
  };

  SelectiveRepeat(Sender& sender, SendWindow& window, CongestionState& congestion,
                  TimerQueue& timers);

  void on_report(const GapReport& report);
  void on_acknowledged(std::uint32_t packets);
  void on_going_back();
  /// Call when a packet has been sent.
  void keep_watch();
  /// After a whole timeout of silence, probes stop until the peer answers.
  void on_loss(bool timed_out) { is_silent_ |= timed_out; }

  /// Sends what the peer has reported missing. Returns whether none is left.
  bool resend_missing();

 private:
  void on_timer();
  void probe();
  void update_window();

  Sender& sender_;
  SendWindow& window_;
  CongestionState& congestion_;
  Scoreboard scoreboard_;
  Timer timer_;
  /// The peer has answered since the timer was started.
  bool has_heard_ = false;
  bool is_silent_ = false;
  std::uint8_t unanswered_probes_ = 0;
};

}  // namespace softhca::transport
