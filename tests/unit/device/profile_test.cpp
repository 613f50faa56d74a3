#include <gtest/gtest.h>

#include "config/built_in_profiles.hpp"
#include "config/profile_file.hpp"

namespace softhca::adapter {
namespace {

TEST(Profile, EachBuiltInOneSurvivesBeingPrinted) {
  for (const BuiltInProfile& built_in : built_in_profiles()) {
    const auto profile = parse_profile(built_in.text, built_in.name);
    ASSERT_TRUE(profile) << profile.error();
    const auto again = parse_profile(format_profile(*profile), "printed");
    ASSERT_TRUE(again) << again.error();
    EXPECT_EQ(format_profile(*again), format_profile(*profile));
  }
}

TEST(Profile, AFileChangesOnlyWhatItNames) {
  const Profile profile = *parse_profile(R"(
    version = 1
    base = "rxe"
    [[device]]
    name = "left"
    ports = 2
    [[device]]
    [firmware]
    command_timeout = "250ms"
    [limits]
    max_qp = 7
    locked_memory = "8MiB"
    [congestion]
    algorithms = ["swift", "ldcp"]
    swift_target = "2ms"
  )",
                                         "a.toml");
  ASSERT_EQ(profile.devices.size(), 2U);
  EXPECT_EQ(profile.devices[0].name, "left");
  EXPECT_EQ(profile.devices[0].ports, 2U);
  EXPECT_EQ(profile.devices[1].name, "softhca1");
  EXPECT_EQ(profile.command_timeout, 250ms);
  EXPECT_EQ(profile.max_queue_pairs, 7U);
  EXPECT_EQ(profile.max_completions, 32767U);
  EXPECT_EQ(profile.locked_memory, 8U << 20);
  EXPECT_EQ(profile.algorithms, bit_of(Algorithm::kSwift) | bit_of(Algorithm::kLdcp));
  EXPECT_EQ(profile.default_algorithm, Algorithm::kSwift);
  EXPECT_EQ(profile.congestion.swift_target, 2ms);
}

TEST(Profile, AByteOrderMarkLineEndsAndLetterCaseChangeNothing) {
  const auto plain = parse_profile(
      "version = 1\nbase = \"connectx\"\n[limits]\nlocked_memory = \"1MiB\"\n"
      "[capabilities]\nxrc = false\n[congestion]\ndefault = \"none\"\n",
      "plain");
  const auto odd = parse_profile(
      "\xef\xbb\xbfversion = 1\r\nbase = \"ConnectX\"\r\n[limits]\r\nlocked_memory = \"1mib\"\r\n"
      "[capabilities]\r\nxrc = False\r\n[congestion]\r\ndefault = \"NONE\"\r\n",
      "odd");
  ASSERT_TRUE(odd) << odd.error();
  EXPECT_FALSE(odd->has_xrc);
  EXPECT_EQ(format_profile(*odd), format_profile(*plain));
}

TEST(Profile, AnErrorGivesTheLineTheKeyAndWhatIsAllowed) {
  const std::pair<std::string, const char*> cases[] = {
      {"[limits]\nmax_sge = 33", "f:3: limits.max_sge: '33' is not a whole number from 1 to 32"},
      {"[limits]\nmax_sge = -1", "f:3: limits.max_sge: '-1' is not a whole number"},
      {"[limits]\nmax_sge = [1]", "f:3: limits.max_sge: '[...]' is not a whole number"},
      {"[limits]\nmax_sge = 0\nmax_ah = 1.5", "f:3: limits.max_sge"},
      {"[limits]\nmax_gse = 1", "did you mean 'max_sge'"},
      {"[limit]\nmax_sge = 1", "f:2: limit: 'limit' is not version, base"},
      {"limits = 3", "f:2: limits: write it as [limits]"},
      {"base = \"mlx\"", "f:2: base: 'mlx' is not default, minimal, rxe or connectx"},
      {"[capabilities]\nxrc = 2", "f:3: capabilities.xrc: '2' is not true or false"},
      {"[firmware]\ncommand_timeout = 2", "f:3: firmware.command_timeout: '2' is not a time"},
      {"[[device]]\nname = \"../x\"", "f:3: device.name: '../x' is not a name"},
      {"[[device]]\nports = 0", "f:3: device.ports: '0' is not a whole number from 1 to 8"},
      {"[[device]]\n[[device]]\nname = \"softhca0\"", "f:4: device.name: another device"},
      {"device = []", "f:2: device: write it as [[device]]"},
      {"[congestion]\nalgorithms = []", "f:3: congestion.algorithms: give a list"},
      {"[congestion]\nalgorithms = [\"hc3\"]", "unpublished"},
      {"[congestion]\nalgorithms = [\"dip\"]\ndefault = \"ldcp\"",
       "f:4: congestion.default: 'ldcp' is not dip"},
      {"[congestion]\nldcp_beta = 7", "f:3: congestion.ldcp_beta"},
      {"\n[limits]\nmax_sge = many", "f:4: 'max_sge = many' is not TOML"},
      {"[?]", "f:2: '[?]' is not TOML"},
      {"é = 1", "f:2: 'é = 1' is not TOML"},
      {"a = t\x01", "saw 't\\x01'"},
  };
  for (const auto& [text, wanted] : cases) {
    const auto profile = parse_profile("version = 1\n" + text, "f");
    ASSERT_FALSE(profile) << text;
    EXPECT_NE(profile.error().find(wanted), std::string::npos) << profile.error();
  }
}

TEST(Profile, NeedsItsOwnVersion) {
  EXPECT_TRUE(parse_profile("", "f").error().starts_with("f:1: version: it is missing"));
  EXPECT_TRUE(parse_profile("new = 1\nversion = 2", "f").error().starts_with("f:2: version: '2'"));
}

}  // namespace
}  // namespace softhca::adapter
