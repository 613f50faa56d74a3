#include "core/lossy/send_window.hpp"

#include <algorithm>
#include <bit>
#include <cassert>

namespace softhca::transport {
namespace {

/// Roughly what a packet takes of a socket's buffer beyond its payload.
constexpr std::uint32_t kPacketOverhead = 512;
/// A read keeps the size of its pieces, so one that starts in a bad moment must not get tiny ones.
constexpr std::uint32_t kSmallestReadPiece = 16;
constexpr Duration kFirstCheck = 10ms;

}  // namespace

std::uint32_t SendWindow::capacity_of(const LinkAccount& account, std::uint32_t mtu) {
  return account.capacity / (mtu + kPacketOverhead);
}

SendWindow::SendWindow(LinkAccount& account, std::uint32_t mtu,
                       const congestion::Controller& controller)
    : account_{account}, controller_{controller}, packet_cost_{mtu + kPacketOverhead} {}

std::uint8_t SendWindow::read_piece_bits() const {
  const std::uint32_t packets =
      std::min(std::max(controller_.packets_allowed() / 2, kSmallestReadPiece),
               account_.capacity / packet_cost_ / 2);
  return std::bit_width(packets | 1) - 1;
}

void SendWindow::settle_account() {
  if (epoch_ != account_.epoch) debt_ = 0;
  epoch_ = account_.epoch;
  const std::uint32_t load = in_flight_ - std::min(departed_, in_flight_);
  const std::uint32_t debt =
      load >= load_ ? debt_ + (load - load_) * packet_cost_ : std::min(debt_, load * packet_cost_);
  if (debt < debt_) ++account_.repayments;
  assert(debt_ <= account_.bytes_in_flight);
  account_.bytes_in_flight += debt - debt_;
  debt_ = debt;
  load_ = load;
  if (load != 0) checks_ = 0;
}

Duration SendWindow::time_to_next_check() const {
  constexpr std::uint32_t kMostDoublings = 7;
  // It takes two checks to find a link stuck.
  return kFirstCheck * (1 << std::min(std::max(checks_, 1U) - 1, kMostDoublings));
}

void SendWindow::reclaim_if_stuck(const LinkLoad& load, Instant now) {
  ++checks_;
  const bool is_behind = load.own_lag >= kFirstCheck || load.is_peer_behind(now, kFirstCheck);
  const bool is_stuck = repayments_seen_ == account_.repayments && !is_behind;
  repayments_seen_ = account_.repayments;
  if (is_stuck) account_ = {account_.capacity, 0, account_.repayments + 1, account_.epoch + 1};
}

}  // namespace softhca::transport
