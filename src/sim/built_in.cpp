#include "sim/built_in.hpp"

#include <fmt/format.h>

namespace softhca::sim {

std::string incast_scenario(std::uint32_t senders, std::uint32_t flows) {
  return fmt::format(R"(version = 1
name = "incast"
duration = "200ms"
warmup = "50%"

[topology]
shape = "star"
hosts = {hosts}
rate = "40gbit"
delay = "1us"

[switch]
pfc = true

[[flows]]
from = "0-{last_sender}"
to = {senders}
count = {flows}
)",
                     fmt::arg("hosts", senders + 1), fmt::arg("last_sender", senders - 1),
                     fmt::arg("senders", senders), fmt::arg("flows", flows));
}

std::string dumbbell_scenario(std::uint32_t senders, std::uint32_t flows) {
  constexpr std::uint32_t kJoiningMicroseconds = 80'000;
  return fmt::format(R"(version = 1
name = "dumbbell"
duration = "200ms"
warmup = "50%"

[topology]
shape = "dumbbell"
hosts = {hosts}
rate = "40gbit"
delay = "1us"

[switch]
pfc = true

[[flows]]
from = "0-{last_sender}"
to = "{senders}-{last_host}"
count = {flows}
stagger = "{stagger}us"
)",
                     fmt::arg("hosts", 2 * senders), fmt::arg("last_sender", senders - 1),
                     fmt::arg("senders", senders), fmt::arg("last_host", 2 * senders - 1),
                     fmt::arg("flows", flows), fmt::arg("stagger", kJoiningMicroseconds / flows));
}

std::string fat_tree_scenario(std::uint32_t hosts, std::uint32_t flows) {
  return fmt::format(R"(version = 1
name = "fat-tree"

[topology]
shape = "fat-tree"
hosts = {}
rate = "40gbit"
delay = "1us"

[switch]
pfc = true

[[flows]]
from = "all"
to = "all"
random = true
count = {}
load = "50%"
# Most flows are short, and most bytes are in long ones. The mean is about 500 KB.
size = [["1KB", 0], ["10KB", 0.4], ["100KB", 0.7], ["1MB", 0.9], ["4MB", 0.98], ["12MB", 1]]
)",
                     hosts, flows);
}

}  // namespace softhca::sim
