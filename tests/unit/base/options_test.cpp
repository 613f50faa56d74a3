#include "config/options.hpp"

#include <map>

#include <gtest/gtest.h>

namespace softhca {
namespace {

tl::expected<Settings, std::string> settings_of(
    const std::map<std::string, std::string>& variables) {
  return settings_from_environment([&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

bool accepts(const std::string& variable, const std::string& value) {
  return settings_of({{variable, value}}).has_value();
}

TEST(Options, AbsentAndEmptyVariablesLeaveTheDefaults) {
  const Settings settings = settings_of({{"SOFTHCA_PORT", ""}}).value();
  EXPECT_EQ(settings.link, LinkMode::kAuto);
  EXPECT_EQ(settings.port, 4791);
  EXPECT_EQ(settings.mtu, std::nullopt);
  EXPECT_EQ(settings.verbosity, Verbosity::kNormal);
}

TEST(Options, EachVariableReachesItsSetting) {
  const auto settings = settings_of({{"SOFTHCA_LINK", "udp"},
                                     {"SOFTHCA_NETDEV", "eth0.7"},
                                     {"SOFTHCA_FABRIC", "job-1.a_B"},
                                     {"SOFTHCA_PORT", "65535"},
                                     {"SOFTHCA_MTU", "2048"},
                                     {"SOFTHCA_TIMEOUT_SCALE", "2.5"},
                                     {"SOFTHCA_QUIET", "1"},
                                     {"SOFTHCA_LOG", "/a b"}});
  ASSERT_TRUE(settings) << settings.error();
  EXPECT_EQ(settings->link, LinkMode::kUdp);
  EXPECT_EQ(settings->netdev, "eth0.7");
  EXPECT_EQ(settings->fabric, "job-1.a_B");
  EXPECT_EQ(settings->port, 65535);
  EXPECT_EQ(settings->mtu, 2048U);
  EXPECT_EQ(settings->timeout_scale, 2.5);
  EXPECT_EQ(settings->verbosity, Verbosity::kQuiet);
  EXPECT_EQ(settings->log_file, "/a b");
}

TEST(Options, AnErrorNamesTheVariableTheValueAndTheNearestChoice) {
  EXPECT_EQ(settings_of({{"SOFTHCA_LINK", "UDP"}})->link, LinkMode::kUdp);
  EXPECT_EQ(settings_of({{"SOFTHCA_LINK", "upd"}}).error(),
            "SOFTHCA_LINK: 'upd' is not auto, local or udp; did you mean 'udp'?");
}

TEST(Options, NumbersMustBeWholeWordsWithinTheirRange) {
  for (const char* port : {"0", "65536", "-1", "80x", " 80", "1.5", "99999999999999999999"}) {
    EXPECT_FALSE(accepts("SOFTHCA_PORT", port)) << port;
  }
  for (const char* scale : {"0", "-2", "nan", "inf", "1e9", "2x"}) {
    EXPECT_FALSE(accepts("SOFTHCA_TIMEOUT_SCALE", scale)) << scale;
  }
  EXPECT_FALSE(accepts("SOFTHCA_MTU", "1500"));
}

TEST(Options, AFabricNameFitsInASocketName) {
  EXPECT_TRUE(accepts("SOFTHCA_FABRIC", std::string(48, 'x')));
  EXPECT_FALSE(accepts("SOFTHCA_FABRIC", std::string(49, 'x')));
  for (const char* name : {"a/b", "a b", "a\n", "caf\xc3\xa9"}) {
    EXPECT_FALSE(accepts("SOFTHCA_FABRIC", name)) << name;
  }
}

TEST(Options, AnInterfaceNameFollowsTheRulesOfLinux) {
  for (const char* name : {"..", "a/b", "a b", "sixteen-letters0"}) {
    EXPECT_FALSE(accepts("SOFTHCA_NETDEV", name)) << name;
  }
}

TEST(Options, AFlagCanBeTurnedOff) {
  EXPECT_EQ(settings_of({{"SOFTHCA_QUIET", "1"}, {"SOFTHCA_VERBOSE", "0"}})->verbosity,
            Verbosity::kQuiet);
  EXPECT_FALSE(accepts("SOFTHCA_QUIET", "maybe"));
}

TEST(Options, VerboseWinsOverQuiet) {
  EXPECT_EQ(settings_of({{"SOFTHCA_QUIET", "1"}, {"SOFTHCA_VERBOSE", "1"}})->verbosity,
            Verbosity::kVerbose);
}

TEST(Options, EveryVariableIsNamedAfterItsOption) {
  for (const Option& option : run_options()) {
    std::string expected = "SOFTHCA_";
    for (const char letter : std::string_view{option.name}.substr(2)) {
      expected += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    }
    EXPECT_EQ(option.variable, expected);
    EXPECT_EQ(find_option(option.name), &option);
    EXPECT_TRUE(option.opposite == nullptr || find_option(option.opposite) != nullptr);
  }
  EXPECT_EQ(find_option("--colour"), nullptr);
}

}  // namespace
}  // namespace softhca
