#include "preload/check/events.hpp"

#include <fmt/ranges.h>

namespace softhca::check {

void Events::on_taken(const void* object, std::string_view type) {
  Held& held = held_[object][type];
  ++held.count;
  held.latest = stacks_.here();
}

void Events::on_acknowledged(const void* object, std::string_view type, std::uint32_t count) {
  Held& held = held_[object][type];
  if (count > held.count) {
    findings_.add(Check::kExcessAcknowledgement,
                  {{"acknowledged", stacks_.here()}, {"the latest was taken", held.latest}},
                  "{} events of type {} were acknowledged, but {} were held", count, type,
                  held.count);
  }
  held.count -= std::min<std::uint64_t>(count, held.count);
}

void Events::begin_destroy(const void* object, std::string_view kind, Instant now) {
  if (held_.contains(object)) destroys_[object] = {kind, now, stacks_.here()};
}

void Events::end_destroy(const void* object, bool is_gone) {
  destroys_.erase(object);
  const auto held = held_.find(object);
  if (!is_gone || held == held_.end()) return;
  // A destroy waits for its events. Any that are held now are those of a new rdma_cm id, which
  // another thread has made at the same address.
  std::erase_if(held->second, [](const auto& type) { return type.second.count == 0; });
  if (held->second.empty()) held_.erase(held);
}

void Events::review(Instant now) {
  constexpr Duration kPatience = 3s;
  for (const auto& entry : destroys_) {
    const Destroy& destroy = entry.second;
    if (now - destroy.since < kPatience) continue;
    std::vector<std::string> counts;
    const Stack* taken = nullptr;
    for (const auto& [type, held] : held_[entry.first]) {
      if (held.count == 0) continue;
      counts.push_back(fmt::format("{} of type {}", held.count, type));
      taken = held.latest;
    }
    if (counts.empty()) continue;
    findings_.add(Check::kUnacknowledgedEvents,
                  {{"destroyed", destroy.call}, {"an event was taken", taken}},
                  "destroying the {} has waited {} s for its events: {}", destroy.kind,
                  kPatience / 1s, fmt::join(counts, ", "));
  }
}

}  // namespace softhca::check
