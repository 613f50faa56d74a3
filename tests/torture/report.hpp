// How a run speaks: its trace, its verdict, and a tally of what it has been through.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include <fmt/format.h>

#include "sim/network/scheduler.hpp"

namespace softhca::torture {

/// Lines are stamped with this scheduler's time. With null, there is no trace.
void trace_by(const sim::Scheduler* scheduler);
bool is_tracing();
void write_trace(const std::string& line);

/// Ends the process, since nothing that follows a broken rule can be trusted.
[[noreturn]] void fail(const std::string& broken_rule);

using Tally = std::unordered_map<std::string_view, std::uint64_t>;
/// Of all the runs of this process. Its keys are constants.
Tally& tally();

}  // namespace softhca::torture

// Macros, so that the text is made only when it is wanted.
#define TORTURE_TRACE(...) (is_tracing() ? write_trace(fmt::format(__VA_ARGS__)) : void())
#define TORTURE_EXPECT(condition, ...) ((condition) ? void() : fail(fmt::format(__VA_ARGS__)))
