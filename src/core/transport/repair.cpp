#include "core/transport/repair.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

/// Each waits twice as long as the one before.
constexpr std::uint8_t kMostProbes = 8;

}  // namespace

Repair::Repair(Requester& requester, Governor& governor, TimerQueue& timers)
    : requester_{requester}, governor_{governor}, timer_{timers, [this] { on_timer(); }} {}

void Repair::on_report(const GapReport& report) {
  has_heard_ |= report.reach() > scoreboard_.reach();
  if (const std::uint32_t lost = scoreboard_.on_report(report); lost != 0) {
    governor_.on_loss({lost, requester_.window().in_flight()});
  }
  update_window();
}

void Repair::on_acknowledged(std::uint32_t packets) {
  has_heard_ = true;
  is_silent_ = false;
  if (std::exchange(unanswered_probes_, 0) != 0) timer_.stop();
  scoreboard_.on_acknowledged(packets);
  update_window();
  if (requester_.window().in_flight() != 0) keep_watch();
}

void Repair::on_going_back() {
  scoreboard_.on_going_back(requester_.ever_sent());
  timer_.stop();
  update_window();
}

/// While the requester is still going over old packets, it takes no account of those held.
void Repair::update_window() {
  SendWindow& window = requester_.window();
  window.set_departed(scoreboard_.reach() <= window.in_flight() ? scoreboard_.departed() : 0);
}

bool Repair::resend_missing() {
  const SendWindow& window = requester_.window();
  while (const auto position = scoreboard_.next_missing()) {
    if (*position >= window.in_flight()) return true;
    // The first gap holds up everything, so it does not wait for the window.
    if ((*position != 0 && !window.has_room(1)) || !governor_.may_send()) return false;
    const std::uint32_t packets = requester_.resend(*position);
    if (packets == 0) return false;
    scoreboard_.on_resent({*position, *position + packets}, requester_.ever_sent());
    update_window();
    keep_watch();
  }
  return true;
}

void Repair::keep_watch() {
  if (timer_.is_running() || is_silent_ || unanswered_probes_ == kMostProbes ||
      !requester_.may_probe()) {
    return;
  }
  has_heard_ = false;
  const Duration patience =
      std::max(2 * governor_.round_trip(), governor_.parameters().probe_delay);
  timer_.start(requester_.shard().scale(patience) * (1 << unanswered_probes_));
}

void Repair::on_timer() {
  if (!has_heard_ && requester_.window().in_flight() != 0) probe();
  if (requester_.window().in_flight() != 0) keep_watch();
}

/// The oldest packet gets through to a peer that is silent because it has sent its one NAK. The
/// newest shows it any gap at the end.
void Repair::probe() {
  ++unanswered_probes_;
  ++requester_.shard().counters()[Counter::kProbes];
  scoreboard_.distrust_resends();
  governor_.forget_timed_packets();
  const std::uint32_t packets = requester_.resend(0);
  if (packets == 0) return;
  scoreboard_.on_resent({0, packets}, requester_.ever_sent());
  const std::uint32_t newest = requester_.window().in_flight() - 1;
  if (newest >= packets) requester_.resend(newest);
}

}  // namespace softhca::transport
