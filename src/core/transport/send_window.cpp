#include "core/transport/send_window.hpp"

#include <algorithm>
#include <utility>

namespace softhca::transport {
namespace {

/// Roughly what a packet takes of a socket's buffer beyond its payload.
constexpr std::uint32_t kPacketOverhead = 512;
/// A read keeps the size of its pieces, so one that starts in a bad moment must not get tiny ones.
constexpr std::uint32_t kSmallestReadPiece = 16;

}  // namespace

std::uint32_t SendWindow::capacity_of(const Link& link, std::uint32_t mtu) {
  return link.limits().window_bytes / (mtu + kPacketOverhead);
}

SendWindow::SendWindow(Link& link, std::uint32_t mtu, const Governor* governor)
    : link_{link},
      controller_{governor != nullptr ? &governor->controller() : nullptr},
      packet_cost_{mtu + kPacketOverhead} {}

std::uint8_t SendWindow::read_piece_bits() const {
  if (controller_ == nullptr) return std::countr_zero(kLosslessWindow);
  const std::uint32_t packets =
      std::min(std::max(controller_->packets_allowed() / 2, kSmallestReadPiece),
               link_.limits().window_bytes / packet_cost_ / 2);
  return std::bit_width(packets | 1) - 1;
}

[[gnu::noinline]] void SendWindow::settle_account() {
  Link::Account& account = link_.account();
  if (std::exchange(epoch_, account.epoch) != account.epoch) debt_ = 0;
  const std::uint32_t load = in_flight_ - std::min(departed_, in_flight_);
  const std::uint32_t debt =
      load >= load_ ? debt_ + (load - load_) * packet_cost_ : std::min(debt_, load * packet_cost_);
  if (debt < debt_) ++account.repayments;
  account.bytes_in_flight += debt - std::exchange(debt_, debt);
  load_ = load;
}

void SendWindow::reclaim_if_stuck() {
  Link::Account& account = link_.account();
  if (std::exchange(repayments_seen_, account.repayments) != account.repayments) return;
  account = {.repayments = account.repayments + 1, .epoch = account.epoch + 1};
}

}  // namespace softhca::transport
