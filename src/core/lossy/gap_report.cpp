#include "core/lossy/gap_report.hpp"

namespace softhca::transport {

std::optional<GapReport> GapReport::parse(Bytes payload) {
  if (payload.empty() || payload.size() % kRangeSize != 0) return std::nullopt;
  GapReport report;
  for (std::size_t at = 0; at < payload.size(); at += kRangeSize) {
    const PsnRange held{load_be32(&payload[at]), load_be32(&payload[at + 4])};
    if (held.begin <= report.reach() || held.end <= held.begin) return std::nullopt;
    if (!report.add(held)) return std::nullopt;
  }
  return report;
}

bool GapReport::add(PsnRange held) {
  if (count_ != 0 && held.begin == reach()) {
    held_[count_ - 1].end = held.end;
    return true;
  }
  if (count_ == kMostRanges) return false;
  held_[count_++] = held;
  return true;
}

void GapReport::write(std::uint8_t* payload) const {
  for (const PsnRange& range : held()) {
    store_be32(payload, range.begin);
    store_be32(payload + 4, range.end);
    payload += kRangeSize;
  }
}

}  // namespace softhca::transport
