// What `softhca ps`, `top`, `stat` and `fault` ask over a process's control socket. The answer is a
// JSON object.
#pragma once

#include <string_view>

namespace softhca::runtime::control_request {

inline constexpr std::string_view kCounters = "counters";
inline constexpr std::string_view kObjects = "objects";
/// The rule follows.
inline constexpr std::string_view kAddFault = "add-fault ";
/// The same, for a rule that all the processes of the fabric are given.
inline constexpr std::string_view kAddFabricFault = "add-fabric-fault ";
/// From another process, in which such a rule has taken a port down.
inline constexpr std::string_view kAdoptOutages = "adopt-outages";
/// From another process, which is about to read the sums of the host.
inline constexpr std::string_view kPublishCounters = "publish-counters";
inline constexpr std::string_view kClearFaults = "clear-faults";

}  // namespace softhca::runtime::control_request
