// The scenarios that come with softhca. Each is the text of a file, for users to start from.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace softhca::sim {

inline constexpr std::array<std::string_view, 3> kBuiltInScenarios{"incast", "dumbbell",
                                                                   "fat-tree"};

/// `senders` hosts, with `flows` endless flows among them, into one more host on the same switch.
std::string incast_scenario(std::uint32_t senders, std::uint32_t flows);
/// Flows from `senders` hosts on one switch to as many on another, which join one by one.
std::string dumbbell_scenario(std::uint32_t senders, std::uint32_t flows);
/// Flows of many sizes, at random times, between random hosts.
std::string fat_tree_scenario(std::uint32_t hosts, std::uint32_t flows);

}  // namespace softhca::sim
