#pragma once

#include <array>
#include <memory>
#include <utility>

#include "core/base/numbers.hpp"
#include "core/lossy/congestion/engine.hpp"
#include "core/lossy/timer.hpp"
#include "core/wire/ip_header.hpp"

namespace softhca::transport {

/// Within a long message or burst, an acknowledgement is requested this often.
inline constexpr std::uint32_t kAckInterval = 16;

/// One queue pair's congestion control, for people and programs to look at.
struct CongestionStatus {
  Algorithm algorithm{};
  /// False on a lossless link, which needs no control. Everything below is then 0.
  bool is_active = false;
  /// In bits per second; 0 while no rate is imposed.
  double rate = 0;
  /// In packets.
  double window = 0;
  /// The latest round trip that was measured.
  Duration round_trip{};
  std::uint64_t marks_received = 0;
  std::uint64_t cnps_sent = 0;
  std::uint64_t cnps_received = 0;
  std::uint64_t packets_resent = 0;
};

/// Connects a queue pair on a lossy link to its congestion controller. It paces packets, times
/// round trips, and answers marked packets with congestion notification packets (CNPs).
class CongestionState {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual Instant now() = 0;
    /// A packet that pacing held back may leave.
    virtual void resume_paced() = 0;
    /// Returns false if the link is full.
    virtual bool send_cnp(const wire::Path& path, Qpn destination) = 0;
  };

  CongestionState(Owner& owner, TimerQueue& timers, const congestion::Parameters& parameters,
                  std::unique_ptr<congestion::Controller> controller);

  const congestion::Parameters& parameters() const { return parameters_; }
  const congestion::Controller& controller() const { return *controller_; }
  CongestionStatus status() const;
  /// 0 until one has been measured.
  Duration round_trip() const { return status_.round_trip; }

  // Sending.

  bool may_send() { return !controller_->is_paced() || has_come(next_send_time_); }
  void on_sent(std::uint32_t payload_size) {
    if (controller_->is_paced()) pay_for(payload_size);
  }
  /// However low the rate, the packets of replies are at most `longest_gap` apart.
  bool may_reply(Duration longest_gap) {
    return !paces_replies() || has_come(std::min(next_send_time_, last_reply_time_ + longest_gap));
  }
  void on_replied(std::uint32_t payload_size) {
    if (paces_replies()) last_reply_time_ = pay_for(payload_size);
  }
  /// Whether every packet should ask for an acknowledgement.
  bool wants_every_acknowledgement() const {
    return wants_every_acknowledgement_ || (controller_->is_paced() && is_sparse_);
  }
  /// Offers a packet that asks for an answer, and is sent for the first time, for timing.
  void offer_for_timing(Psn psn);
  void count_resent(std::uint32_t packets) { status_.packets_resent += packets; }

  // Responses.

  /// Says whether the response that is about to be handled tells of a mark.
  void set_echo(bool echoes_mark) { echoes_mark_ = echoes_mark; }
  /// The peer has been seen to get as far as the packet before `end`.
  void on_reached(Psn end);
  void on_acknowledged(Psn end, std::uint32_t packets);
  void on_loss(const congestion::Loss& loss) { controller_->on_loss(loss); }
  /// An answer to a packet that was sent twice could be to either, so it measures nothing.
  void forget_timed_packets() { timed_count_ = 0; }

  // CNPs.

  void on_cnp();
  /// A packet from `sender` came marked. `path` leads back to it.
  void on_mark(const wire::Path& path, Qpn sender);

 private:
  struct Timed {
    Psn psn;
    Instant sent;
  };

  Instant now() const { return owner_.now(); }
  bool paces_replies() const { return controller_->is_paced() && controller_->paces_replies(); }
  /// If `time` has not come, the queue pair is resumed by then.
  bool has_come(Instant time);
  /// Counts a packet against the rate, and returns when it was sent.
  Instant pay_for(std::uint32_t payload_size);
  void send_cnp();

  Owner& owner_;
  const congestion::Parameters& parameters_;
  std::unique_ptr<congestion::Controller> controller_;
  bool wants_every_acknowledgement_;
  bool echoes_mark_ = false;
  /// Packets are so far apart that waiting for several to share an acknowledgement would look
  /// like silence.
  bool is_sparse_ = true;
  bool owes_cnp_ = false;

  /// The oldest first.
  std::array<Timed, 4> timed_{};
  std::uint32_t timed_count_ = 0;
  Psn last_timed_;

  Instant next_send_time_{};
  Instant last_reply_time_{};
  /// What `pacing_timer_` is running for.
  Instant resume_time_{};
  Timer pacing_timer_;

  wire::Path cnp_path_;
  Qpn cnp_qp_;
  /// Runs for as long as another CNP would be too soon.
  Timer cnp_timer_;
  CongestionStatus status_{.is_active = true};
};

}  // namespace softhca::transport
