// Whole runs: that the network behaves as arithmetic says, and the algorithms as they should.
#include "sim/experiment.hpp"

#include <gtest/gtest.h>

#include "sim/built_in.hpp"
#include "sim/report/presentation.hpp"
#include "sim/scenario_file.hpp"

namespace softhca::sim {
namespace {

Scenario scenario_of(const std::string& text, const std::vector<Override>& overrides = {}) {
  const Parsed<Scenario> scenario = parse_scenario(text, "test", overrides);
  if (!scenario) throw std::runtime_error{scenario.error()};
  return *scenario;
}

Outcome incast(std::uint32_t senders, Algorithm algorithm,
               const std::vector<Override>& overrides = {}) {
  return run_experiment(scenario_of(incast_scenario(senders, senders), overrides), algorithm);
}

TEST(Network, ALoneFlowTakesItsSerialisationAndTheDelays) {
  const Outcome outcome = run_experiment(scenario_of(R"(
    version = 1
    topology = {shape = "fat-tree", hosts = 16, rate = "8gbit", delay = "2us"}
    flows = [{from = 0, to = 15, size = "100KiB"}])"),
                                         Algorithm::kNone);
  // A byte takes 1 ns. The first packet is the longest, so the rest queue behind it at each of
  // the five switches. The acknowledgement crosses the same six cables.
  const Duration data{(1024 + 82 + 16) * 6 + (1024 + 82) * 99};
  EXPECT_EQ(outcome.flows.at(0).completion_time, data + 6 * 86ns + 12 * 2us);
  EXPECT_EQ(outcome.flows.at(0).delivered, 100U << 10);
}

TEST(Network, PfcPausesWhereASwitchWouldOtherwiseDrop) {
  const Outcome paused = incast(4, Algorithm::kNone, {{"duration", "4ms"}});
  EXPECT_EQ(paused.packets_with_warmup.dropped, 0U);
  EXPECT_GT(paused.packets.pauses, 0U);
  EXPECT_NEAR(paused.queued_bytes.max, 4 * 375'000, 4 * 15'000);

  const Outcome lossy = incast(4, Algorithm::kNone, {{"duration", "4ms"}, {"switch.pfc", "false"}});
  EXPECT_GT(lossy.packets_with_warmup.dropped, 0U);
  EXPECT_EQ(lossy.packets_with_warmup.pauses, 0U);
  EXPECT_NEAR(lossy.queued_bytes.max, 375'000 - 600, 600);
}

TEST(Network, TheBottleneckOfADumbbellIsItsMiddle) {
  const Outcome outcome = run_experiment(
      scenario_of(
          dumbbell_scenario(3, 3),
          {{"topology.middle_rate", "10gbit"}, {"duration", "4ms"}, {"flows.stagger", "0s"}}),
      Algorithm::kSwift);
  EXPECT_EQ(outcome.bottleneck, "left switch to right switch");
  EXPECT_NEAR(outcome.total_goodput, 10e9 * 1024 / 1106, 0.1e9);
}

TEST(Network, EveryFlowCrossesAFatTreeWithOrWithoutPfc) {
  for (const char* pfc : {"true", "false"}) {
    const Scenario scenario = scenario_of(fat_tree_scenario(16, 100), {{"switch.pfc", pfc}});
    for (const Algorithm algorithm : kImplementedAlgorithms) {
      const Outcome outcome = run_experiment(scenario, algorithm);
      EXPECT_EQ(outcome.count(Flow::State::kCompleted), 100U) << name_of(algorithm);
      for (const FlowOutcome& flow : outcome.flows) EXPECT_EQ(flow.delivered, flow.plan.size);
    }
  }
}

TEST(Network, AFlowStartsAndStopsOnTime) {
  const Outcome outcome = run_experiment(scenario_of(R"(
    version = 1
    topology.hosts = 3
    flows = [{from = "0-1", to = 2, start = "1ms", stagger = "2ms", lifetime = "1ms"}])"),
                                         Algorithm::kDcqcn);
  EXPECT_EQ(outcome.duration, 4ms);
  EXPECT_EQ(outcome.count(Flow::State::kStopped), 2U);
  EXPECT_NEAR(outcome.utilization, 0.5, 0.005);
}

TEST(Network, AFaultRuleHitsOnlyItsHostAndItsTime) {
  const Outcome outcome = run_experiment(scenario_of(R"(
    version = 1
    topology.hosts = 4
    flows = [{from = "0-1", to = "2-3", size = "10MB"}]
    faults = ["drop=10%,peer=10.0.0.4,after=500us,for=500us", "duplicate=100%,after=1s"])"),
                                         Algorithm::kNone);
  // 2,260 packets pass in that time.
  EXPECT_NEAR(outcome.packets.dropped, 226, 45);
  EXPECT_EQ(outcome.fault_firings, (std::vector{outcome.packets.dropped, 0UL}));
  EXPECT_EQ(outcome.count(Flow::State::kCompleted), 2U);
  EXPECT_LT(outcome.flows[0].completion_time, 2170us);
  EXPECT_GT(outcome.flows[1].completion_time, 2200us);
}

TEST(Network, AFlowThatLosesEverythingFails) {
  const Outcome outcome =
      incast(1, Algorithm::kDcqcn, {{"faults", "drop=100%"}, {"duration", "1s"}});
  EXPECT_EQ(outcome.count(Flow::State::kFailed), 1U);
  EXPECT_EQ(outcome.duration / 1us, 8 * decode_timeout(12) / 1us);
}

TEST(Incast, EveryAlgorithmFillsTheLinkFairly) {
  for (const Algorithm algorithm : {Algorithm::kDcqcn, Algorithm::kLdcp, Algorithm::kSwift}) {
    for (const std::uint32_t senders : {2, 20}) {
      // DCQCN takes the longest to get over its start at the line rate.
      const char* duration = algorithm == Algorithm::kDcqcn ? "200ms" : "40ms";
      const Outcome outcome = incast(senders, algorithm, {{"duration", duration}});
      SCOPED_TRACE(std::string{name_of(algorithm)} + " " + std::to_string(senders));
      EXPECT_GE(outcome.utilization, 0.9);
      EXPECT_GE(outcome.jain_index, 0.9);
      const Outcome uncontrolled = incast(senders, Algorithm::kNone, {{"duration", "2ms"}});
      EXPECT_LT(outcome.queued_bytes.p95, uncontrolled.queued_bytes.p95 / 2);
    }
  }
}

TEST(Incast, WithoutPfcTheDefaultStillLosesLittle) {
  const Outcome outcome =
      incast(8, Algorithm::kDcqcn,
             {{"duration", "40ms"}, {"switch.pfc", "false"}, {"switch.ecn", "false"}});
  EXPECT_GE(outcome.utilization, 0.9);
  EXPECT_GE(outcome.jain_index, 0.9);
  EXPECT_GT(outcome.packets.dropped, 0U);
  EXPECT_LT(outcome.packets.resent, outcome.packets.sent / 50);
}

TEST(Incast, UnderDipAHostWithAHundredQueuePairsCompetesAsOneFlow) {
  const Scenario scenario = scenario_of(R"(
    version = 1
    duration = "200ms"
    warmup = "100ms"
    topology.hosts = 5
    flows = [{from = "1-3", to = 4}, {from = 0, to = 4, count = 100}])");
  const auto share_of_busy_host = [&](Algorithm algorithm) {
    const Outcome outcome = run_experiment(scenario, algorithm);
    std::vector<double> goodputs;
    for (const FlowOutcome& flow : outcome.flows) {
      if (flow.plan.source == 0) goodputs.push_back(flow.goodput.value());
    }
    EXPECT_GE(jain_index(goodputs), 0.9);
    return Distribution::of(goodputs).mean * 100 / outcome.total_goodput;
  };
  EXPECT_NEAR(share_of_busy_host(Algorithm::kDip), 0.25, 0.05);
  EXPECT_GT(share_of_busy_host(Algorithm::kDcqcn), 0.6);
}

TEST(Output, OneSeedGivesOneOutput) {
  const auto output = [](const char* seed) {
    const Scenario scenario = scenario_of(fat_tree_scenario(16, 30), {{"seed", seed}});
    const std::array outcomes{run_experiment(scenario, Algorithm::kDcqcn)};
    return std::pair{to_json(scenario, outcomes) + to_html(scenario, outcomes),
                     outcomes[0].duration};
  };
  EXPECT_TRUE(output("7") == output("7"));
  EXPECT_NE(output("7").second, output("8").second);
}

TEST(Output, ANameCannotBecomeMarkup) {
  const Scenario scenario = scenario_of(
      incast_scenario(1, 1), {{"duration", "10us"}, {"name", "</script><b>{{chart.js}}\xff"}});
  const std::array outcomes{run_experiment(scenario, Algorithm::kNone)};
  const std::string page = to_html(scenario, outcomes);
  EXPECT_EQ(page.find("</script><b>"), std::string::npos);
  EXPECT_NE(page.find(R"(\u003c/script>\u003cb>{{chart.js}})"), std::string::npos);
}

TEST(Figures, TheyFollowTheirDefinitions) {
  EXPECT_EQ(jain_index({5, 5, 5}), 1);
  EXPECT_EQ(jain_index({8, 0, 0, 0}), 0.25);
  std::vector<double> values;
  for (int value = 200; value > 0; --value) values.push_back(value);
  const Distribution distribution = Distribution::of(values);
  EXPECT_EQ(distribution.p95, 190);
  EXPECT_EQ(distribution.mean, 100.5);
}

}  // namespace
}  // namespace softhca::sim
