#pragma once

#include <map>
#include <set>

#include "core/transport/inspector.hpp"
#include "core/transport/timer.hpp"
#include "runtime/device/surroundings.hpp"

namespace softhca::runtime {

/// Stands between a lane and its links when there are fault rules or a capture. Through it, even
/// local traffic travels as true packets. Everything here needs the lane's lock.
class Tap final : public transport::Inspector {
 public:
  Tap(const Surroundings& surroundings, transport::TimerQueue& timers);

  /// Catches up with the rules. Returns whether the links in use must now be chosen again.
  bool update();

  /// The link to use in the place of `link`.
  std::shared_ptr<transport::Link> wrap(std::shared_ptr<transport::Link> link);
  /// Sends the packets that are being held back, as if it were `time`.
  void release(Instant time);

  bool admit(const transport::Arrival& packet) override;
  std::optional<Sabotage> judge(const Gid& peer, Qpn qp, wire::Opcode only) override;

 private:
  class TappedLink;

  void hold(std::shared_ptr<TappedLink> link, Instant due, Instant time);

  Faults& faults_;
  Capture& capture_;
  bool loses_packets_ = false;
  /// By the link that each wraps.
  std::map<const transport::Link*, std::weak_ptr<TappedLink>> links_;
  /// Those that hold packets back, which must outlive their queue pairs.
  std::set<std::shared_ptr<TappedLink>> holding_;
  transport::Timer timer_;
  Instant timer_due_ = kNever;
  /// The payload of the packet that has been begun, if others wait ahead of it.
  std::array<std::uint8_t, wire::kMaxMtu> payload_{};
};

}  // namespace softhca::runtime
