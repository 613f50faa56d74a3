#include "sim/rail/pace_check.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "sim/outcome.hpp"

namespace softhca::sim {

// The tolerance is as long as a port takes to send the default buffer.
PaceCheck::PaceCheck(const RailSettings& settings, unsigned processors)
    : rate_{settings.rate},
      processors_{processors},
      tolerance_{stretch_for(settings.rate, 3ms)},
      budget_{std::min(processors / 4.0, 1.0)} {}

void PaceCheck::count_frame(std::size_t bytes, Duration lateness) {
  ++frames_in_period_;
  bytes_in_period_ += bytes;
  bytes_ += bytes;
  if (lateness > tolerance_) late_bytes_ += bytes;
}

/// Programs that poll always wait for each other if they outnumber the processors, and can fill a
/// port all the same. So waiting counts only if the cluster did not get most of the machine.
bool PaceCheck::is_starved(const ThreadLoad& threads) const {
  return threads.waiting > std::max(threads.running, 0.5) && threads.running < 0.75 * processors_;
}

void PaceCheck::end_period(const Period& period) {
  // Windows slow the senders down to what the switch can do, and then no frame is late.
  const double utilization = bits_per_second(period.busiest_load, period.length) / rate_;
  const double processor_share = 1.0 * period.processor_time / std::max(period.length, 1ns);
  // With only a few frames in each pass, the time goes on waking and says nothing of a full port.
  const bool is_loaded = frames_in_period_ >= 4 * period.passes && processor_share > 0.1;
  if (is_loaded && utilization < 0.9 && processor_share > budget_ * utilization) {
    limited_bytes_ += bytes_in_period_;
  }
  if (bytes_in_period_ != 0 && utilization < 0.9 && is_starved(period.threads)) {
    starved_bytes_ += bytes_in_period_;
    ++starved_periods_;
  }
  frames_in_period_ = bytes_in_period_ = 0;
}

std::optional<std::string> PaceCheck::complaint() const {
  constexpr std::uint64_t kNegligibleBytes = 100'000;
  // No port is full throughout the periods in which a transfer starts and ends.
  constexpr std::uint64_t kNegligiblePeriods = 4;
  const auto matters = [&](std::uint64_t bytes) {
    return bytes > std::max(bytes_ / 10, kNegligibleBytes);
  };
  std::string reason;
  if (unread_frames_ != 0) {
    reason = fmt::format("{} packets were lost before the switch could read them", unread_frames_);
  } else if (matters(late_bytes_)) {
    reason = fmt::format("{}% of the traffic left the switch more than {} late",
                         100 * late_bytes_ / bytes_, format_duration(tolerance_));
  } else if (matters(limited_bytes_)) {
    reason = fmt::format(
        "for {}% of the traffic the switch had too little processor time to fill "
        "a port",
        100 * limited_bytes_ / bytes_);
  } else if (matters(starved_bytes_) && starved_periods_ > kNegligiblePeriods) {
    reason = fmt::format(
        "for {}% of the traffic no port was full, and the hosts' programs waited for a processor "
        "longer than they ran",
        100 * starved_bytes_ / bytes_);
  } else {
    return std::nullopt;
  }
  return fmt::format(
      "this machine did not keep up with {}: {}. The rates and delays of this run are the "
      "machine's and not the network's, so choose a lower --rate",
      format_rate(rate_), reason);
}

}  // namespace softhca::sim
