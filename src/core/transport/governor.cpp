#include "core/transport/governor.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

/// A rate counts all that a packet takes of an Ethernet: framing, IP, UDP, headers and checksums.
constexpr std::uint32_t kWireOverhead = 82;
constexpr std::uint32_t kNoticePayload = 16;

}  // namespace

Governor::Governor(Shard& shard, const congestion::Parameters& parameters,
                   std::unique_ptr<congestion::Controller> controller, std::function<void()> resume)
    : shard_{shard},
      parameters_{parameters},
      controller_{std::move(controller)},
      wants_every_acknowledgement_{controller_->wants_every_acknowledgement()},
      pacing_timer_{shard.timers(), std::move(resume)},
      notice_timer_{shard.timers(), [this] { send_notice(); }} {}

CongestionStatus Governor::status() const {
  CongestionStatus status = status_;
  status.rate = controller_->rate();
  status.window = controller_->window();
  return status;
}

Instant Governor::now() const { return shard_.environment().timestamp(); }

bool Governor::has_come(Instant time) {
  if (pacing_timer_.is_running() && resume_time_ <= time) return false;
  const Duration wait = time - now();
  if (wait <= 0ns) return true;
  resume_time_ = time;
  // Waking a little late lets several packets leave together, which is far cheaper.
  pacing_timer_.start(wait + parameters_.pacing_slack / 4);
  return false;
}

Instant Governor::pay_for(std::uint32_t payload_size) {
  const Instant sent = now();
  next_send_time_ = controller_->on_sent(sent, payload_size + kWireOverhead);
  is_sparse_ = (next_send_time_ - sent) * kAckInterval > parameters_.probe_delay;
  return sent;
}

void Governor::offer_for_timing(Psn psn) {
  // The clock is read a few times in each window, and seldom for an algorithm that only needs to
  // know whether there is a queue.
  const std::uint32_t spread = controller_->packets_allowed() / timed_.size();
  const std::uint32_t spacing = wants_every_acknowledgement_ ? spread : std::clamp(spread, 4U, 64U);
  const bool is_needed = timed_count_ == 0 && (wants_every_acknowledgement_ || round_trip() == 0ns);
  if (timed_count_ == timed_.size() || (!is_needed && psn.since(last_timed_) < spacing)) return;
  timed_[timed_count_++] = {psn, now()};
  last_timed_ = psn;
}

void Governor::on_reached(Psn end) {
  std::uint32_t reached = 0;
  while (reached < timed_count_ && timed_[reached].psn.is_before(end)) ++reached;
  if (reached == 0) return;
  const Instant arrival = now();
  status_.round_trip = std::max(arrival - timed_[reached - 1].sent, 1ns);
  std::shift_left(timed_.begin(), timed_.end(), reached);
  timed_count_ -= reached;
  controller_->on_round_trip(arrival, status_.round_trip);
}

void Governor::count_resent(std::uint32_t packets) {
  status_.packets_resent += packets;
  shard_.counters()[Counter::kResentPackets] += packets;
}

void Governor::on_notice() {
  ++status_.notices_received;
  ++shard_.counters()[Counter::kNoticesReceived];
  controller_->on_notice(now());
}

void Governor::on_mark(const wire::Path& path, Qpn sender) {
  ++status_.marks_received;
  ++shard_.counters()[Counter::kMarkedPackets];
  notice_path_ = path;
  notice_qp_ = sender;
  owes_notice_ = true;
  if (!notice_timer_.is_running()) send_notice();
}

void Governor::send_notice() {
  if (!owes_notice_) return;
  notice_timer_.start(parameters_.cnp_interval);
  const wire::Header header{
      .opcode = wire::kCongestionNotice, .signals = wire::kCongestionEcho, .dest_qp = notice_qp_};
  const std::shared_ptr<Link> link = shard_.environment().link_to(notice_path_, notice_qp_);
  std::uint8_t* payload = link->begin(notice_path_, header, kNoticePayload, wire::kMinMtu);
  if (payload == nullptr) return;
  std::memset(payload, 0, kNoticePayload);
  link->commit();
  owes_notice_ = false;
  ++status_.notices_sent;
  ++shard_.counters()[Counter::kNoticesSent];
  ++shard_.counters()[Counter::kSentPackets];
}

}  // namespace softhca::transport
