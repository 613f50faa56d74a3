#pragma once

#include <memory>

#include "congestion/controller.hpp"
#include "transport/link.hpp"

namespace softhca::transport {

/// How many packets a reliable requester may have unacknowledged.
///
/// A lossless link needs no limit but the sequence space. On a lossy one there are two: the
/// requester's congestion window, and its share of the peer's receive buffer, which all the queue
/// pairs on the link draw from.
class SendWindow {
 public:
  SendWindow(Link& link, std::uint32_t mtu);
  SendWindow(const SendWindow&) = delete;
  SendWindow& operator=(const SendWindow&) = delete;
  ~SendWindow() { set_in_flight(0); }

  std::uint32_t in_flight() const { return in_flight_; }
  void set_in_flight(std::uint32_t packets) {
    if (controller_) settle_account(packets);
    in_flight_ = packets;
  }

  /// Whether `packets` more may go. With none in flight any number may, or a read could never.
  bool has_room(std::uint32_t packets) const {
    return in_flight_ == 0 ||
           in_flight_ + packets <= (controller_ ? controller_->window() : kLosslessWindow);
  }
  bool link_has_room(std::uint32_t packets) const {
    const std::uint32_t used = link_.account().bytes_in_flight;
    return !controller_ || used == 0 ||
           used + packets * packet_cost_ <= link_.limits().window_bytes;
  }
  /// Whether sending `packets` leaves no room for another.
  bool is_filled_by(std::uint32_t packets) const {
    if (!controller_) return in_flight_ + packets >= kLosslessWindow;
    return in_flight_ + packets >= controller_->window() ||
           link_.account().bytes_in_flight + (packets + 1) * packet_cost_ >
               link_.limits().window_bytes;
  }
  Instant next_send_time() const {
    return controller_ ? controller_->next_send_time() : Instant::min();
  }

  /// The most response packets that one read request may ask for. Nothing else would stop a
  /// responder from flooding us with a long read, so it is asked for in pieces.
  std::uint32_t read_piece() const { return read_piece_; }

  void on_acknowledged(std::uint32_t packets) {
    if (controller_) controller_->on_acknowledged(packets);
    set_in_flight(in_flight_ > packets ? in_flight_ - packets : 0);
  }
  void on_loss();

  /// Call now and then while waiting for link_has_room(). If nothing was acknowledged between two
  /// calls, the buffer is held by queue pairs whose peers are silent, and is taken from them.
  void reclaim_if_stuck();

 private:
  static constexpr std::uint32_t kLosslessWindow = 1 << 21;

  void settle_account(std::uint32_t packets);

  Link& link_;
  /// Null on a lossless link.
  std::unique_ptr<congestion::Controller> controller_;
  std::uint32_t in_flight_ = 0;
  std::uint32_t read_piece_ = kLosslessWindow;
  std::uint32_t packet_cost_;
  /// What we owe the link's account, if it is still in `epoch_`.
  std::uint32_t debt_ = 0;
  std::uint32_t epoch_ = 0;
  std::uint32_t repayments_seen_ = 0;
};

}  // namespace softhca::transport
