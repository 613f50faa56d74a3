#pragma once

#include <memory>

#include "core/lossy/selective_repeat.hpp"
#include "core/lossy/silence_judge.hpp"
#include "core/wire/packet.hpp"

namespace softhca::transport {

/// What a reliable requester needs only on a link that loses packets: a window, pacing, and the
/// repair of losses.
class LossyDelivery {
 public:
  enum class Clearance : std::uint8_t {
    kGo,
    kWait,  ///< For an acknowledgement, the timeout or the pacing timer.
    kWaitForLink,
  };

  LossyDelivery(SelectiveRepeat::Sender& sender, LinkAccount& account, std::uint32_t mtu,
                CongestionState& congestion, TimerQueue& timers, const LinkLoad& load)
      : sender_{sender},
        congestion_{congestion},
        timers_{timers},
        window_{account, mtu, congestion.controller()},
        silence_{load} {}

  SendWindow& window() { return window_; }
  SilenceJudge& silence() { return silence_; }
  /// The wire::Signal bits of each request's header.
  std::uint8_t signals() const { return signals_; }

  /// Sends what the peer has reported missing. Returns whether none is left.
  bool resend_missing() { return !selective_ || selective_->resend_missing(); }

  /// Whether `packets` more may follow those in flight.
  Clearance clear(std::uint32_t packets);
  /// Whether the last of those must ask for an acknowledgement.
  bool needs_acknowledgement(std::uint32_t packets) const {
    return congestion_.wants_every_acknowledgement() || window_.is_filled_by(packets);
  }
  /// `timed` is given for a packet that is sent for the first time, and asks for an answer.
  void on_sent(std::uint32_t payload_size, std::optional<Psn> timed);
  /// Call when the newest packet is sent, with whether the peer must answer it.
  void note_asking(bool asks) { unasked_ = asks ? 0 : unasked_ + 1; }
  /// False if the peer may keep silent about all that is in flight.
  bool is_owed_answer() const { return unasked_ < window_.in_flight(); }

  void on_acknowledged(Psn end, std::uint32_t packets);
  /// Returns false if the NAK calls for going back, and true if it only reports gaps.
  bool on_sequence_nak(const wire::Packet& nak, Psn unacked);
  /// `timeouts` counts those in a row, and is 0 for a loss that the peer has shown.
  void on_loss(std::uint32_t timeouts);
  void on_going_back();

 private:
  SelectiveRepeat& selective();

  SelectiveRepeat::Sender& sender_;
  CongestionState& congestion_;
  TimerQueue& timers_;
  SendWindow window_;
  SilenceJudge silence_;
  std::uint8_t signals_ = 0;
  /// The packets since the last that asked for an answer.
  std::uint32_t unasked_ = 0;
  /// Present once the link has lost something.
  std::unique_ptr<SelectiveRepeat> selective_;
};

}  // namespace softhca::transport
