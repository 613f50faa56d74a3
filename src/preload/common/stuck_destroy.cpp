#include "preload/common/stuck_destroy.hpp"

#include <fmt/format.h>

namespace softhca::preload {

std::string StuckDestroy::remind(Instant now, const EventTally& unacknowledged,
                                 std::string_view remedy) {
  reminders_ = (now - start_) / kInterval;
  std::string text =
      fmt::format("{} has waited {} s for {}", call_, reminders_ * kInterval / 1s, object_);
  if (!state_.empty()) text += fmt::format(", which was in state {} when the call began", state_);

  std::uint32_t total = 0;
  std::string types;
  for (const auto& [type, count] : unacknowledged) {
    if (total != 0) types += ", ";
    types += unacknowledged.size() == 1 ? type : fmt::format("{} {}", count, type);
    total += count;
  }
  if (total == 0) return fmt::format("{}: an event is unacknowledged; call {}", text, remedy);
  return fmt::format("{}: {} {} unacknowledged ({}); call {}", text, total,
                     total == 1 ? "event is" : "events are", types, remedy);
}

}  // namespace softhca::preload
