#include <functional>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "sim/report/presentation.hpp"

namespace softhca::sim {
namespace {

std::string format_nanoseconds(double nanoseconds) {
  return format_duration(Duration{std::llround(nanoseconds)});
}

}  // namespace

std::string describe_setup(const Scenario& scenario, std::span<const Outcome> outcomes) {
  constexpr std::array kShapes{"a star", "a dumbbell", "a fat tree"};
  const std::size_t flows = outcomes.front().flows.size();
  return fmt::format("{} flow{} on {} of {} hosts at {}, PFC {}, seed {}", flows,
                     flows == 1 ? "" : "s", kShapes[static_cast<int>(scenario.topology.shape)],
                     scenario.topology.hosts, format_rate(scenario.topology.rate),
                     scenario.switches.pfc ? "on" : "off", scenario.seed);
}

std::vector<SummaryRow> summarise(std::span<const Outcome> outcomes) {
  std::vector<SummaryRow> rows;
  const auto add = [&](const char* name, const std::function<std::string(const Outcome&)>& value) {
    SummaryRow& row = rows.emplace_back(name);
    for (const Outcome& outcome : outcomes) row.values.push_back(value(outcome));
  };
  const auto add_count = [&](const char* name, std::uint64_t PacketCounts::* count) {
    add(name, [=](const Outcome& run) { return std::to_string(run.packets.*count); });
  };
  const auto add_time = [&](const char* name, Distribution Outcome::* times,
                            double Distribution::* figure) {
    const auto is_empty = [=](const Outcome& run) { return (run.*times).count == 0; };
    if (std::ranges::all_of(outcomes, is_empty)) return;
    add(name, [=](const Outcome& run) {
      return is_empty(run) ? "-" : format_nanoseconds(run.*times.*figure);
    });
  };
  const auto add_flows = [&](const char* name, Flow::State state) {
    const auto count = [=](const Outcome& run) { return run.count(state); };
    if (std::ranges::none_of(outcomes, count)) return;
    add(name, [=](const Outcome& run) { return std::to_string(count(run)); });
  };

  add("Algorithm", [](const Outcome& run) { return std::string{name_of(run.algorithm)}; });
  add("Simulated", [](const Outcome& run) { return format_duration(run.duration); });
  add("Warm-up, left out", [](const Outcome& run) { return format_duration(run.warmup); });
  add("Bottleneck", [](const Outcome& run) { return run.bottleneck; });
  add("Utilization", [](const Outcome& run) { return fmt::format("{:.3f}", run.utilization); });
  add("Jain index", [](const Outcome& run) { return fmt::format("{:.3f}", run.jain_index); });
  add("Goodput, all flows", [](const Outcome& run) { return format_rate(run.total_goodput); });
  add("Goodput of a flow, p10", [](const Outcome& run) { return format_rate(run.goodputs.p10); });
  add("Queue, p95",
      [](const Outcome& run) { return format_size(std::llround(run.queued_bytes.p95)); });
  add("Queue, longest",
      [](const Outcome& run) { return format_size(std::llround(run.queued_bytes.max)); });
  add_time("Round trip, mean", &Outcome::round_trips, &Distribution::mean);
  add_time("Completion time, p50", &Outcome::completion_times, &Distribution::p50);
  add_time("Completion time, p99", &Outcome::completion_times, &Distribution::p99);
  add_flows("Flows completed", Flow::State::kCompleted);
  add_flows("Flows failed", Flow::State::kFailed);
  add_count("Packets sent", &PacketCounts::sent);
  add_count("Packets dropped", &PacketCounts::dropped);
  add_count("Packets resent", &PacketCounts::resent);
  add_count("Packets marked", &PacketCounts::marked);
  add_count("CNPs", &PacketCounts::notices);
  add_count("PFC pauses", &PacketCounts::pauses);
  return rows;
}

std::string to_text(const Scenario& scenario, std::span<const Outcome> outcomes) {
  const std::vector<SummaryRow> rows = summarise(outcomes);
  std::size_t name_width = 0;
  std::size_t value_width = 0;
  for (const SummaryRow& row : rows) {
    name_width = std::max(name_width, row.name.size());
    for (const std::string& value : row.values) value_width = std::max(value_width, value.size());
  }
  std::string text = fmt::format("Scenario {}: {}\n\n", quote_word(scenario.name),
                                 describe_setup(scenario, outcomes));
  for (const SummaryRow& row : rows) {
    text += fmt::format("{:<{}}", row.name, name_width);
    for (const std::string& value : row.values) text += fmt::format("  {:>{}}", value, value_width);
    text += '\n';
  }
  return text;
}

}  // namespace softhca::sim
