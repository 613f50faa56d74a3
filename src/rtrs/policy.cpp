#include "rtrs/policy.hpp"

#include <algorithm>

namespace softhca::rtrs {

std::string_view name_of(Policy policy) { return kPolicyNames[static_cast<int>(policy)]; }

std::optional<Policy> parse_policy(std::string_view name) {
  if (name == "rr" || name == name_of(Policy::kRoundRobin)) return Policy::kRoundRobin;
  if (name == "mi" || name == name_of(Policy::kMinInflight)) return Policy::kMinInflight;
  if (name == "ml" || name == name_of(Policy::kMinLatency)) return Policy::kMinLatency;
  return std::nullopt;
}

std::size_t choose_path(Policy policy, std::span<const Candidate> candidates, std::uint64_t turn) {
  if (policy == Policy::kRoundRobin) return turn % candidates.size();
  const auto cost = [policy](const Candidate& path) -> Duration::rep {
    if (policy == Policy::kMinInflight) return path.in_flight;
    return path.latency.value_or(Duration::max()).count();
  };
  return std::ranges::min_element(candidates, {}, cost) - candidates.begin();
}

}  // namespace softhca::rtrs
