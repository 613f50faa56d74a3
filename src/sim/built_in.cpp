#include "sim/built_in.hpp"

#include <fmt/format.h>

namespace softhca::sim {
namespace {

/// For endless flows, which need an end and time to settle.
constexpr std::string_view kEndlessTiming = "duration = \"200ms\"\nwarmup = \"50%\"\n";

/// Everything up to the keys of the flows.
std::string opening(std::string_view name, std::string_view timing, std::string_view shape,
                    std::uint32_t hosts) {
  return fmt::format(R"(version = 1
name = "{}"
{}
[topology]
shape = "{}"
hosts = {}
rate = "40gbit"
delay = "1us"

[switch]
pfc = true

[[flows]]
)",
                     name, timing, shape, hosts);
}

}  // namespace

std::string incast_scenario(std::uint32_t senders, std::uint32_t flows) {
  constexpr const char* kFlows = R"(from = "0-{}"
to = {}
count = {}
)";
  return opening("incast", kEndlessTiming, "star", senders + 1) +
         fmt::format(kFlows, senders - 1, senders, flows);
}

std::string dumbbell_scenario(std::uint32_t senders, std::uint32_t flows) {
  constexpr std::uint32_t kJoiningMicroseconds = 80'000;
  constexpr const char* kFlows = R"(from = "0-{}"
to = "{}-{}"
count = {}
stagger = "{}us"
)";
  return opening("dumbbell", kEndlessTiming, "dumbbell", 2 * senders) +
         fmt::format(kFlows, senders - 1, senders, 2 * senders - 1, flows,
                     kJoiningMicroseconds / flows);
}

std::string fat_tree_scenario(std::uint32_t hosts, std::uint32_t flows) {
  constexpr const char* kFlows = R"(from = "all"
to = "all"
random = true
count = {}
load = "50%"
# Most flows are short, and most bytes are in long ones. The mean is about 500 KB.
size = [["1KB", 0], ["10KB", 0.4], ["100KB", 0.7], ["1MB", 0.9], ["4MB", 0.98], ["12MB", 1]]
)";
  return opening("fat-tree", "", "fat-tree", hosts) + fmt::format(kFlows, flows);
}

}  // namespace softhca::sim
