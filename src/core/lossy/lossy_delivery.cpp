#include "core/lossy/lossy_delivery.hpp"

namespace softhca::transport {

LossyDelivery::Clearance LossyDelivery::clear(std::uint32_t packets) {
  if (!resend_missing()) return Clearance::kWait;
  if (!window_.has_room(packets) || !congestion_.may_send()) return Clearance::kWait;
  return window_.link_has_room(packets) ? Clearance::kGo : Clearance::kWaitForLink;
}

void LossyDelivery::on_sent(std::uint32_t payload_size, std::optional<Psn> timed) {
  congestion_.on_sent(payload_size);
  if (timed) congestion_.offer_for_timing(*timed);
  if (selective_) selective_->keep_watch();
}

void LossyDelivery::on_acknowledged(Psn end, std::uint32_t packets) {
  window_.set_in_flight(window_.in_flight() - std::min(window_.in_flight(), packets));
  congestion_.on_acknowledged(end, packets);
  if (selective_) selective_->on_acknowledged(packets);
}

bool LossyDelivery::on_sequence_nak(const wire::Packet& nak, Psn unacked) {
  if (signals_ == 0 || nak.payload.empty()) {
    if (congestion_.parameters().selective_repair)
      signals_ |= nak.header.signals & wire::kSelectiveRepair;
    return false;
  }
  const std::optional<GapReport> report = GapReport::parse(nak.payload);
  if (!report || report->reach() > sender_.ever_sent()) return true;
  congestion_.on_reached(unacked + report->reach());
  selective().on_report(*report);
  return true;
}

void LossyDelivery::on_loss(std::uint32_t timeouts) {
  congestion_.on_loss({window_.in_flight(), window_.in_flight(), timeouts});
  selective().on_loss(timeouts != 0);
}

void LossyDelivery::on_going_back() {
  window_.set_in_flight(0);
  congestion_.forget_timed_packets();
  if (selective_) selective_->on_going_back();
}

SelectiveRepeat& LossyDelivery::selective() {
  if (!selective_)
    selective_ = std::make_unique<SelectiveRepeat>(sender_, window_, congestion_, timers_);
  return *selective_;
}

}  // namespace softhca::transport
