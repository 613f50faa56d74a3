#include <fmt/format.h>
#include <gtest/gtest.h>

#include "sim/plan.hpp"
#include "sim/scenario_file.hpp"

namespace softhca::sim {
namespace {

const std::string kHead = "version = 1\n[topology]\nhosts = 4\n";
const std::string kFlow = "[[flows]]\nfrom = 0\nto = 1\n";

std::string complaint(const std::string& text, const std::vector<Override>& overrides = {}) {
  const Parsed<Scenario> scenario = parse_scenario(text, "a.toml", overrides);
  return scenario ? "accepted" : scenario.error();
}

TEST(ScenarioFile, AnErrorGivesTheLineTheKeyAndWhatWouldDo) {
  EXPECT_EQ(complaint(kHead + "rat = 1\n" + kFlow),
            "a.toml:4: topology.rat: 'rat' is not shape, hosts, rate, delay, middle_rate or "
            "middle_delay; did you mean 'rate'?");
  EXPECT_EQ(complaint(kHead + "rate = 40\n" + kFlow),
            "a.toml:4: topology.rate: '40' is not a rate such as 100mbit or 40gbit");
  EXPECT_EQ(complaint(kHead + "[[flows]]\nto = 1\n"), "a.toml:4: flows.from: this key is required");
  EXPECT_EQ(complaint("version = 2\nnovelty = 1"),
            "a.toml:1: version: '2' is not 1, the format that this softhca reads");
  EXPECT_EQ(complaint(kHead + kFlow, {{"seed", "-1", "--seed"}}),
            "--seed: seed: '-1' is not a whole number from 0 to 18446744073709551615");
  EXPECT_TRUE(complaint("version = 1\n[topology\n").starts_with("a.toml:2: "));
}

TEST(ScenarioFile, WhatCannotBeRunIsRefused) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "version = 1"},
      {kHead, "at least one [[flows]]"},
      {kHead + "shape = 'fat-tree'\n" + kFlow, "a fat tree cannot have 4"},
      {kHead + "middle_rate = '1gbit'\n" + kFlow, "only a dumbbell"},
      {kHead + "[[flows]]\nfrom = 0\nto = 4\n", "not a host from 0 to 3"},
      {kHead + "[[flows]]\nfrom = 1\nto = 1\n", "cannot send to itself"},
      {kHead + kFlow + "size = 0\n", "'0' is not from 1"},
      {kHead + kFlow + "size = [['1KB', 0.5]]\n", "last row must be 1"},
      {kHead + kFlow + "size = [['2KB', 0.5], ['1KB', 1]]\n", "may fall"},
      {kHead + kFlow + "size = {distribution = 'paretto'}\n", "did you mean 'pareto'"},
      {kHead + kFlow + "load = 0.5\n", "needs flows with a size"},
      {kHead + kFlow + "cc = 'hc3'\n", "HC3 is unpublished"},
      {kHead + kFlow + "start = '1s'\n", "no flow starts within"},
      {kHead + kFlow + "[switch]\nbuffer = '10KB'\n", "so that PFC has room"},
      {kHead + kFlow + "[switch]\necn_min = '1MB'\n", "is above ecn_max"},
      {kHead + kFlow + "[congestion]\ndcqcn_gain = 2\n", "not a fraction"},
      {"warmup = '1s'\n" + kHead + kFlow, "leaves nothing"},
      {"faults = ['port-down']\n" + kHead + kFlow, "cannot be simulated"},
      {"faults = ['drop=1%,port=2']\n" + kHead + kFlow, "cannot be simulated"},
      {"faults = ['drop=1%,peer=10.0.0.5']\n" + kHead + kFlow, "from 10.0.0.1 to 10.0.0.4"},
      {"cc = []\n" + kHead + kFlow, "at least one algorithm"},
      {"duration = '3000s'\n" + kHead + kFlow, "too large: it would send"},
      {kHead + kFlow + "count = 150000\n" + kFlow + "count = 150000\n", "200000 flows in all"},
      {"version = 1\ntopology.hosts = 2000\nswitch.buffer = '1GB'\n"
       "flows = [{from = 'all', to = 'all', count = 9000}]",
       "packets at once"},
  };
  for (const auto& [text, words] : cases) {
    EXPECT_NE(complaint(text).find(words), std::string::npos) << text << complaint(text);
  }
}

TEST(ScenarioFile, AByteOrderMarkCrlfAndLetterCaseChangeNothing) {
  const Parsed<Scenario> scenario = parse_scenario(
      "\xef\xbb\xbfversion = 1\r\ncc = ['Swift', 'NONE']\r\n[topology]\r\nhosts = 2\r\n"
      "rate = '10Gbit'\r\n[[flows]]\r\nfrom = 'ALL'\r\nto = 'all'\r\n",
      "a.toml");
  ASSERT_TRUE(scenario) << scenario.error();
  EXPECT_EQ(scenario->algorithms, (std::vector{Algorithm::kSwift, Algorithm::kNone}));
  EXPECT_EQ(scenario->topology.rate, 10e9);
}

TEST(ScenarioFile, BooleansHaveNoLetterCaseAndTextKeepsItsOwn) {
  const auto flag = parse_scenario(kHead + kFlow + "[switch]\npfc = False\n", "a.toml");
  ASSERT_TRUE(flag) << flag.error();
  EXPECT_FALSE(flag->switches.pfc);
  EXPECT_EQ(parse_scenario("name = 'pfc=True'\n" + kHead + kFlow, "a.toml")->name, "pfc=True");
}

TEST(ScenarioFile, OnlyTheDotsOfKeysAreLimited) {
  std::string chain = "a";
  for (int dots = 0; dots < 65; ++dots) chain += ".a";
  for (const std::string& line : {"# it's " + chain, "name = '" + chain + "'",
                                  R"(name = "\")" + chain + '"', "name = '''\n" + chain + "''''"}) {
    EXPECT_EQ(complaint(fmt::format("{}\n{}{}", line, kHead, kFlow)), "accepted") << line;
  }
  for (const char* value : {R"("\\")", R"('\')", R"('"')", "'#'", "''", "'''a''''", "'''\n'''"}) {
    const std::string text = std::string{"t = {s = "} + value + ", " + chain + " = 1}";
    EXPECT_NE(complaint(text).find("at most 64 dots"), std::string::npos) << text;
  }
}

TEST(Plan, SizesHaveTheirMeanAndALoadSetsThePaceOfStarts) {
  for (const char* size : {"{distribution = 'exponential', mean = '50KB'}",
                           "{distribution = 'pareto', mean = '50KB', shape = 3}",
                           "{distribution = 'uniform', min = '10KB', max = '90KB'}",
                           "[['20KB', 0.5], ['140KB', 1]]"}) {
    const Parsed<Scenario> scenario = parse_scenario(
        kHead + "[[flows]]\nfrom = 'all'\nto = 'all'\nrandom = true\ncount = 20000\n" +
            "load = '25%'\nsize = " + size,
        "a.toml");
    ASSERT_TRUE(scenario) << scenario.error();
    const std::vector<FlowPlan> flows = plan_flows(*scenario);
    double bytes = 0;
    for (const FlowPlan& flow : flows) {
      ASSERT_NE(flow.source, flow.destination);
      bytes += static_cast<double>(flow.size.value());
    }
    EXPECT_NEAR(bytes / 20000, 50'000, 1500) << size;
    // A quarter of four cables is 5 bytes a nanosecond.
    EXPECT_NEAR(1.0 * flows.back().start.time_since_epoch() / 1ms, 200, 6) << size;
  }
}

}  // namespace
}  // namespace softhca::sim
