#pragma once

#include <vector>

#include "core/lossy/gap_report.hpp"

namespace softhca::transport {

/// A requester's view of which unacknowledged packets the peer holds and which it must be sent
/// again. Positions count from the first unacknowledged packet.
class Scoreboard {
 public:
  /// Returns how many packets it shows to be lost that were not known to be.
  std::uint32_t on_report(const GapReport& report);
  void on_acknowledged(std::uint32_t packets);

  /// The first packet that is lost and has not been sent again.
  std::optional<std::uint32_t> next_missing() const {
    return missing_.empty() ? std::nullopt : std::optional{missing_.front().begin};
  }
  /// `horizon` is the position of the next packet that will be sent for the first time.
  void on_resent(PsnRange resent, std::uint32_t horizon);
  /// Takes all that was sent again to be lost again, should the next report still miss it.
  void distrust_resends() { resends_.clear(); }
  /// Everything before `horizon` is about to be sent again.
  void on_going_back(std::uint32_t horizon);

  std::uint32_t reach() const { return reach_; }
  /// The packets that are no longer in the network: those held, and those missing.
  std::uint32_t departed() const { return departed_; }

 private:
  struct Resend {
    PsnRange packets;
    /// If the peer gets this packet or a later one, and still misses these, they are lost again.
    std::uint32_t horizon;
  };

  void add_missing(PsnRange gap);
  void count_departed();

  std::uint32_t reach_ = 0;
  std::uint32_t departed_ = 0;
  /// Each of these is in order.
  std::vector<PsnRange> held_;
  std::vector<PsnRange> missing_;
  std::vector<Resend> resends_;
};

}  // namespace softhca::transport
