#pragma once

#include <map>
#include <optional>

#include "core/faults/fault_plan.hpp"
#include "runtime/observe/capture.hpp"

namespace softhca::runtime {

/// Where packets wait on their way out while fault rules delay, reorder and duplicate them.
template <typename Packet>
class Detour {
 public:
  struct Parcel {
    Packet packet;
    Capture::Remark remark;
  };

  /// For a packet that is not dropped.
  void add(Packet packet, const adapter::PacketFate& fate, Instant now) {
    using enum Capture::Remark;
    // A reordered packet waits for the next to overtake it, but not for ever.
    constexpr Duration kWaitToBeOvertaken = 1ms;
    const Instant due = now + fate.queueing + fate.delay;
    const bool waits = fate.is_reordered && !overtaken_;
    std::optional<Parcel> copy;
    if (fate.is_duplicated) copy = {packet, kDuplicate};

    const Capture::Remark remark = fate.is_corrupted ? kCorrupted : waits ? kReordered : kNone;
    const auto added =
        parcels_.emplace(waits ? due + kWaitToBeOvertaken : due, Parcel{std::move(packet), remark});
    if (copy) parcels_.emplace(added->first, std::move(*copy));
    if (waits) {
      overtaken_ = added;
    } else if (overtaken_) {
      auto node = parcels_.extract(*std::exchange(overtaken_, std::nullopt));
      node.key() = std::max(due, node.key() - kWaitToBeOvertaken);
      parcels_.insert(std::move(node));
    }
  }

  /// The next to leave, or null if it is not due.
  const Parcel* due(Instant now) const {
    return !parcels_.empty() && deadline() <= now ? &parcels_.begin()->second : nullptr;
  }
  Parcel pop() {
    if (overtaken_ == parcels_.begin()) overtaken_.reset();
    return std::move(parcels_.extract(parcels_.begin()).mapped());
  }

  Instant deadline() const { return parcels_.empty() ? kNever : parcels_.begin()->first; }
  std::size_t size() const { return parcels_.size(); }

 private:
  using Parcels = std::multimap<Instant, Parcel>;

  Parcels parcels_;
  std::optional<typename Parcels::iterator> overtaken_;
};

}  // namespace softhca::runtime
