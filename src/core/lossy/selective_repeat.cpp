#include "core/lossy/selective_repeat.hpp"

namespace softhca::transport {
namespace {

/// Each probe waits twice as long as the one before.
constexpr std::uint8_t kMostProbes = 8;

}  // namespace

SelectiveRepeat::SelectiveRepeat(Sender& sender, SendWindow& window, CongestionState& congestion,
                                 TimerQueue& timers)
    : sender_{sender},
      window_{window},
      congestion_{congestion},
      timer_{timers, [this] { on_timer(); }} {}

void SelectiveRepeat::on_report(const GapReport& report) {
  has_heard_ |= report.reach() > scoreboard_.reach();
  const std::uint32_t lost = scoreboard_.on_report(report);
  if (lost != 0) congestion_.on_loss({lost, window_.in_flight()});
  update_window();
}

void SelectiveRepeat::on_acknowledged(std::uint32_t packets) {
  has_heard_ = true;
  is_silent_ = false;
  if (unanswered_probes_ != 0) timer_.stop();
  unanswered_probes_ = 0;
  scoreboard_.on_acknowledged(packets);
  update_window();
  if (window_.in_flight() != 0) keep_watch();
}

void SelectiveRepeat::on_going_back() {
  scoreboard_.on_going_back(sender_.ever_sent());
  timer_.stop();
  update_window();
}

/// While the requester is still going over old packets, it takes no account of those held.
void SelectiveRepeat::update_window() {
  window_.set_departed(scoreboard_.reach() <= window_.in_flight() ? scoreboard_.departed() : 0);
}

bool SelectiveRepeat::resend_missing() {
  while (const auto position = scoreboard_.next_missing()) {
    if (*position >= window_.in_flight()) return true;
    // The first gap holds up everything, so it does not wait for the window.
    if ((*position != 0 && !window_.has_room(1)) || !congestion_.may_send()) return false;
    const std::uint32_t packets = sender_.resend(*position);
    if (packets == 0) return false;
    scoreboard_.on_resent({*position, *position + packets}, sender_.ever_sent());
    update_window();
    keep_watch();
  }
  return true;
}

void SelectiveRepeat::keep_watch() {
  if (timer_.is_running() || is_silent_ || unanswered_probes_ == kMostProbes) return;
  const std::optional<Duration> wait = sender_.wait_before_probe(
      std::max(2 * congestion_.round_trip(), congestion_.parameters().probe_delay));
  if (!wait) return;
  has_heard_ = false;
  timer_.start(*wait * (1 << unanswered_probes_));
}

void SelectiveRepeat::on_timer() {
  if (!has_heard_ && window_.in_flight() != 0) probe();
  if (window_.in_flight() != 0) keep_watch();
}

/// The oldest packet gets through to a peer that is silent because it has sent its one NAK. The
/// newest shows it any gap at the end.
void SelectiveRepeat::probe() {
  ++unanswered_probes_;
  sender_.count_probe();
  scoreboard_.distrust_resends();
  congestion_.forget_timed_packets();
  const std::uint32_t packets = sender_.resend(0);
  if (packets == 0) return;
  scoreboard_.on_resent({0, packets}, sender_.ever_sent());
  const std::uint32_t newest = window_.in_flight() - 1;
  if (newest >= packets) sender_.resend(newest);
}

}  // namespace softhca::transport
