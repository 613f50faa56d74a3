#include "transport/send_window.hpp"

#include <algorithm>
#include <utility>

#include "congestion/loss_window.hpp"

namespace softhca::transport {
namespace {

/// Roughly what a packet takes of a socket's buffer beyond its payload.
constexpr std::uint32_t kPacketOverhead = 512;

}  // namespace

SendWindow::SendWindow(Link& link, std::uint32_t mtu)
    : link_{link}, packet_cost_{mtu + kPacketOverhead} {
  if (!link.is_lossy()) return;
  const std::uint32_t packets = link.limits().window_bytes / packet_cost_;
  controller_ = std::make_unique<congestion::LossWindow>(packets);
  read_piece_ = std::max(packets / 2, 1U);
}

void SendWindow::settle_account(std::uint32_t packets) {
  Link::Account& account = link_.account();
  if (std::exchange(epoch_, account.epoch) != account.epoch) debt_ = 0;
  const std::uint32_t debt = packets >= in_flight_ ? debt_ + (packets - in_flight_) * packet_cost_
                                                   : std::min(debt_, packets * packet_cost_);
  if (debt < debt_) ++account.repayments;
  account.bytes_in_flight += debt - std::exchange(debt_, debt);
}

void SendWindow::on_loss() {
  if (controller_) controller_->on_loss();
}

void SendWindow::reclaim_if_stuck() {
  Link::Account& account = link_.account();
  if (std::exchange(repayments_seen_, account.repayments) != account.repayments) return;
  account = {.repayments = account.repayments + 1, .epoch = account.epoch + 1};
}

}  // namespace softhca::transport
