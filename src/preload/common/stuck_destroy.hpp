#pragma once

#include <map>
#include <string>

#include "core/base/time.hpp"

namespace softhca::preload {

/// How many events of each type, by name.
using EventTally = std::map<std::string, std::uint32_t>;

/// A destroy that waits for the program to acknowledge events, and what to say about it.
class StuckDestroy {
 public:
  static constexpr Duration kInterval = 10s;

  /// `state` is the object's when the call began, or empty for one that has none.
  StuckDestroy(std::string_view call, std::string object, std::string_view state, Instant start)
      : call_{call}, object_{std::move(object)}, state_{state}, start_{start} {}

  Instant next_reminder() const { return start_ + (reminders_ + 1) * kInterval; }
  /// `remedy` is the function that acknowledges.
  std::string remind(Instant now, const EventTally& unacknowledged, std::string_view remedy);

 private:
  std::string_view call_;
  std::string object_;
  std::string state_;
  Instant start_;
  std::int64_t reminders_ = 0;
};

}  // namespace softhca::preload
