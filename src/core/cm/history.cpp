#include "core/cm/history.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace softhca::cm {
namespace {

std::string format_interval(Duration interval) {
  const double milliseconds = std::chrono::duration<double, std::milli>{interval}.count();
  if (interval < 1s) return fmt::format("+{:.1f} ms", milliseconds);
  return fmt::format("+{:.1f} s", milliseconds / 1000);
}

}  // namespace

std::string_view name_of(State state) {
  static constexpr std::array<std::string_view, 16> kNames{
      "IDLE",      "LISTEN",   "REQ_SENT",      "REQ_RCVD",     "MRA_REQ_SENT", "MRA_REQ_RCVD",
      "REP_SENT",  "REP_RCVD", "MRA_REP_SENT",  "MRA_REP_RCVD", "ESTABLISHED",  "DREQ_SENT",
      "DREQ_RCVD", "TIMEWAIT", "SIDR_REQ_SENT", "SIDR_REQ_RCVD"};
  return kNames[static_cast<std::size_t>(state)];
}

std::vector<Transition> History::transitions() const {
  std::vector<Transition> oldest_first;
  for (std::size_t i = count_ - std::min(count_, kCapacity); i < count_; ++i) {
    oldest_first.push_back(ring_[i % kCapacity]);
  }
  return oldest_first;
}

std::string History::to_string() const {
  std::string text;
  Instant previous;
  for (const Transition& step : transitions()) {
    text += text.empty() ? fmt::format("{} ({})", name_of(step.to), step.trigger)
                         : fmt::format(" -> {} ({}, {})", name_of(step.to), step.trigger,
                                       format_interval(step.when - previous));
    previous = step.when;
  }
  return text;
}

}  // namespace softhca::cm
