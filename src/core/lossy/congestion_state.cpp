#include "core/lossy/congestion_state.hpp"

namespace softhca::transport {
namespace {

/// A rate counts all that a packet takes of an Ethernet: framing, IP, UDP, headers and checksums.
constexpr std::uint32_t kWireOverhead = 82;

}  // namespace

CongestionState::CongestionState(Owner& owner, TimerQueue& timers,
                                 const congestion::Parameters& parameters,
                                 std::unique_ptr<congestion::Controller> controller)
    : owner_{owner},
      parameters_{parameters},
      controller_{std::move(controller)},
      wants_every_acknowledgement_{controller_->wants_every_acknowledgement()},
      pacing_timer_{timers, [this] { owner_.resume_paced(); }},
      cnp_timer_{timers, [this] { send_cnp(); }} {}

CongestionStatus CongestionState::status() const {
  CongestionStatus status = status_;
  status.rate = controller_->rate();
  status.window = controller_->window();
  return status;
}

bool CongestionState::has_come(Instant time) {
  if (pacing_timer_.is_running() && resume_time_ <= time) return false;
  const Duration wait = time - now();
  if (wait <= 0ns) return true;
  resume_time_ = time;
  // Waking a little late lets several packets leave together, which is far cheaper.
  pacing_timer_.start(wait + parameters_.pacing_slack / 4);
  return false;
}

Instant CongestionState::pay_for(std::uint32_t payload_size) {
  const Instant sent = now();
  next_send_time_ = controller_->on_sent(sent, payload_size + kWireOverhead);
  is_sparse_ = (next_send_time_ - sent) * kAckInterval > parameters_.probe_delay;
  return sent;
}

void CongestionState::offer_for_timing(Psn psn) {
  // The clock is read a few times in each window, and seldom for an algorithm that only needs to
  // know whether there is a queue.
  const std::uint32_t spread = controller_->packets_allowed() / timed_.size();
  const std::uint32_t spacing = wants_every_acknowledgement_ ? spread : std::clamp(spread, 4U, 64U);
  const bool is_needed = timed_count_ == 0 && (wants_every_acknowledgement_ || round_trip() == 0ns);
  if (timed_count_ == timed_.size() || (!is_needed && psn.since(last_timed_) < spacing)) return;
  timed_[timed_count_++] = {psn, now()};
  last_timed_ = psn;
}

void CongestionState::on_reached(Psn end) {
  std::uint32_t reached = 0;
  while (reached < timed_count_ && timed_[reached].psn.is_before(end)) ++reached;
  if (reached == 0) return;
  const Instant arrival = now();
  status_.round_trip = std::max(arrival - timed_[reached - 1].sent, 1ns);
  std::shift_left(timed_.begin(), timed_.end(), reached);
  timed_count_ -= reached;
  controller_->on_round_trip(arrival, status_.round_trip);
}

void CongestionState::on_acknowledged(Psn end, std::uint32_t packets) {
  on_reached(end);
  controller_->on_acknowledged(packets, std::exchange(echoes_mark_, false));
}

void CongestionState::on_cnp() {
  ++status_.cnps_received;
  controller_->on_cnp(now());
}

void CongestionState::on_mark(const wire::Path& path, Qpn sender) {
  ++status_.marks_received;
  cnp_path_ = path;
  cnp_qp_ = sender;
  owes_cnp_ = true;
  if (!cnp_timer_.is_running()) send_cnp();
}

void CongestionState::send_cnp() {
  if (!owes_cnp_) return;
  cnp_timer_.start(parameters_.cnp_interval);
  if (!owner_.send_cnp(cnp_path_, cnp_qp_)) return;
  owes_cnp_ = false;
  ++status_.cnps_sent;
}

}  // namespace softhca::transport
