#include "core/lossy/scoreboard.hpp"

#include <algorithm>

namespace softhca::transport {
namespace {

std::uint32_t packets_in(const std::vector<PsnRange>& ranges) {
  std::uint32_t total = 0;
  for (const PsnRange& range : ranges) total += range.size();
  return total;
}

void move_back(std::uint32_t& position, std::uint32_t packets) {
  position -= std::min(position, packets);
}

/// Returns whether nothing is left of it.
bool move_back(PsnRange& range, std::uint32_t packets) {
  move_back(range.begin, packets);
  move_back(range.end, packets);
  return range.end == 0;
}

}  // namespace

std::uint32_t Scoreboard::on_report(const GapReport& report) {
  if (report.reach() < reach_) return 0;  // A newer report overtook it.
  reach_ = report.reach();
  std::erase_if(resends_, [&](const Resend& resend) { return resend.horizon < reach_; });

  const std::uint32_t known = packets_in(missing_);
  held_.assign(report.held().begin(), report.held().end());
  missing_.clear();
  std::uint32_t gap_begin = 0;
  for (const PsnRange& held : held_) {
    add_missing({gap_begin, held.begin});
    gap_begin = held.end;
  }
  count_departed();
  return std::max(packets_in(missing_), known) - known;
}

/// Adds the parts of `gap` that are not on their way again.
void Scoreboard::add_missing(PsnRange gap) {
  for (const auto& [resent, horizon] : resends_) {
    if (resent.begin >= gap.end) break;
    if (resent.begin > gap.begin) missing_.push_back({gap.begin, resent.begin});
    gap.begin = std::max(gap.begin, resent.end);
  }
  if (gap.begin < gap.end) missing_.push_back(gap);
}

void Scoreboard::on_acknowledged(std::uint32_t packets) {
  if (reach_ == 0 && resends_.empty()) return;
  move_back(reach_, packets);
  for (std::vector<PsnRange>* ranges : {&held_, &missing_}) {
    std::ptrdiff_t passed = 0;
    for (PsnRange& range : *ranges) passed += move_back(range, packets) ? 1 : 0;
    ranges->erase(ranges->begin(), ranges->begin() + passed);
  }
  for (Resend& resend : resends_) {
    move_back(resend.packets, packets);
    move_back(resend.horizon, packets);
  }
  std::erase_if(resends_, [](const Resend& resend) { return resend.packets.end == 0; });
  count_departed();
}

void Scoreboard::on_resent(PsnRange resent, std::uint32_t horizon) {
  while (!missing_.empty() && missing_.front().end <= resent.end) missing_.erase(missing_.begin());
  if (!missing_.empty()) missing_.front().begin = std::max(missing_.front().begin, resent.end);
  count_departed();

  const auto next = std::ranges::upper_bound(
      resends_, resent.begin, {}, [](const Resend& resend) { return resend.packets.begin; });
  if (next != resends_.begin() && next[-1].packets.end == resent.begin &&
      next[-1].horizon == horizon) {
    next[-1].packets.end = resent.end;
  } else {
    resends_.insert(next, {resent, horizon});
  }
}

void Scoreboard::on_going_back(std::uint32_t horizon) {
  reach_ = departed_ = 0;
  held_.clear();
  missing_.clear();
  resends_.assign(1, {{0, horizon}, horizon});
}

void Scoreboard::count_departed() { departed_ = packets_in(held_) + packets_in(missing_); }

}  // namespace softhca::transport
