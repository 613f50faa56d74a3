#pragma once

#include "core/lossy/congestion_state.hpp"
#include "core/lossy/silence_judge.hpp"

namespace softhca::transport {

/// How the receive buffer at the far end of a lossy link is spent. SendWindow keeps this.
struct LinkAccount {
  std::uint32_t capacity = 0;
  std::uint32_t bytes_in_flight = 0;
  /// Counts repayments, to tell a busy link from a stuck one.
  std::uint32_t repayments = 0;
  /// Advances when all debts are written off.
  std::uint32_t epoch = 0;
};

/// How many packets a reliable requester may have unacknowledged on a lossy link. There are two
/// limits: its congestion window, and its share of the peer's receive buffer, which all the queue
/// pairs on the link draw from.
class SendWindow {
 public:
  /// How many packets the peer's receive buffer holds.
  static std::uint32_t capacity_of(const LinkAccount& account, std::uint32_t mtu);

  SendWindow(LinkAccount& account, std::uint32_t mtu, const congestion::Controller& controller);
  SendWindow(const SendWindow&) = delete;
  SendWindow& operator=(const SendWindow&) = delete;
  ~SendWindow() { set_in_flight(0); }

  std::uint32_t in_flight() const { return in_flight_; }
  void set_in_flight(std::uint32_t packets) {
    in_flight_ = packets;
    settle_account();
  }
  /// So many of the packets in flight are known to have arrived or been lost. They take no room.
  void set_departed(std::uint32_t packets) {
    departed_ = std::min(packets, kMostDeparted);
    settle_account();
  }

  /// Whether `packets` more may go. With none in flight any number may, or a read could never.
  bool has_room(std::uint32_t packets) const {
    return load_ == 0 || load_ + packets <= controller_.packets_allowed();
  }
  bool link_has_room(std::uint32_t packets) const {
    const std::uint32_t used = account_.bytes_in_flight;
    return used == 0 || used + packets * packet_cost_ <= account_.capacity;
  }
  /// Whether sending `packets` leaves no room for another.
  bool is_filled_by(std::uint32_t packets) const {
    return load_ + packets >= controller_.packets_allowed() ||
           account_.bytes_in_flight + (packets + 1) * packet_cost_ > account_.capacity;
  }

  /// One read request may ask for two to this power of response packets. Nothing else would stop
  /// a responder from flooding us with a long read, so it is asked for in pieces.
  std::uint8_t read_piece_bits() const;

  /// While waiting for link_has_room(): when to call reclaim_if_stuck(). It grows with the wait, or
  /// the timers of thousands of queue pairs would leave no time to serve any.
  Duration time_to_next_check() const;
  /// If nothing was acknowledged between two calls, though both ends keep up, the buffer is held by
  /// queue pairs whose peers are silent, and is taken from them.
  void reclaim_if_stuck(const LinkLoad& load, Instant now);

 private:
  /// Bounds how far we run ahead of a gap, and so what the peer must hold.
  static constexpr std::uint32_t kMostDeparted = 2048;

  void settle_account();

  LinkAccount& account_;
  const congestion::Controller& controller_;
  std::uint32_t in_flight_ = 0;
  std::uint32_t departed_ = 0;
  /// The packets that are thought to be in the network.
  std::uint32_t load_ = 0;
  std::uint32_t packet_cost_;
  /// What we owe the link's account, if it is still in `epoch_`.
  std::uint32_t debt_ = 0;
  std::uint32_t epoch_ = 0;
  std::uint32_t repayments_seen_ = 0;
  /// Since we last had packets in flight.
  std::uint32_t checks_ = 0;
};

}  // namespace softhca::transport
