#pragma once

#include <span>

#include "softhca/rtrs/client.hpp"

namespace softhca::rtrs {

inline constexpr std::string_view kPolicyNames[] = {"round-robin", "min-inflight", "min-latency"};

/// What a policy knows of a connected path.
struct Candidate {
  std::uint32_t in_flight = 0;
  std::optional<Duration> latency;
};

/// The index of the path for a request. `turn` counts the requests, and `candidates` is not empty.
std::size_t choose_path(Policy policy, std::span<const Candidate> candidates, std::uint64_t turn);

}  // namespace softhca::rtrs
