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

TEST(Profile, ADeviceHasItsOwnInterfacesAndPlaceAndTheLinkLayerOfItsBase) {
  const Profile written = *parse_profile(R"(
    version = 1
    base = "infiniband"
    [[device]]
    netdev = ["r0", "r1"]
    pci = "3B:00.1"
    numa_node = -1
    rate = "400Gb/s"
    [[device]]
    ports = 2
    netdev = "r2"
    link_layer = "Ethernet"
  )",
                                         "a.toml");
  for (const Profile& profile : {written, *parse_profile(format_profile(written), "printed")}) {
    const DeviceProfile& first = profile.devices.at(0);
    EXPECT_EQ(first.ports, 2U);
    EXPECT_EQ(first.netdev_of(2), "r1");
    EXPECT_EQ(first.numa_node, -1);
    EXPECT_EQ(first.rate.lanes, "4X NDR");
    EXPECT_TRUE(first.is_infiniband());
    EXPECT_EQ(profile.pci_address(0).to_string(), "0000:3b:00.1");

    const DeviceProfile& second = profile.devices.at(1);
    EXPECT_EQ(second.netdev_of(2), "r2");
    EXPECT_FALSE(second.is_infiniband());
    EXPECT_EQ(profile.pci_address(1).to_string(), "5348:02:00.0");
  }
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
      {"base = \"mlx\"", "f:2: base: 'mlx' is not default, minimal, rxe, connectx or infiniband"},
      {"[capabilities]\nxrc = 2", "f:3: capabilities.xrc: '2' is not true or false"},
      {"[firmware]\ncommand_timeout = 2", "f:3: firmware.command_timeout: '2' is not a time"},
      {"[[device]]\nname = \"../x\"", "f:3: device.name: '../x' is not a name"},
      {"[[device]]\nports = 0", "f:3: device.ports: '0' is not a whole number from 1 to 8"},
      {"[[device]]\n[[device]]\nname = \"softhca0\"", "f:4: device.name: another device"},
      {"[[device]]\nnetdev = []", "f:3: device.netdev: give from 1 to 8 interfaces"},
      {"[[device]]\nnetdev = [\"a/b\"]", "f:3: device.netdev: 'a/b' is not a name"},
      {"[[device]]\nports = 3\nnetdev = [\"a\", \"b\"]",
       "f:4: device.netdev: it lists 2, and ports"},
      {"[[device]]\npci = \"0000:3b:20.0\"",
       "f:3: device.pci: '0000:3b:20.0' is not a PCI address"},
      {"[[device]]\npci = \"3b:00.0\"\n[[device]]\npci = \"0000:3B:00.0\"",
       "f:5: device.pci: 0000:3b:00.0 is already the address of 'softhca0'"},
      {"[[device]]\nnuma_node = -2", "f:3: device.numa_node: '-2' is not a node from 0"},
      {"[[device]]\nrate = \"7gbit\"", "f:3: device.rate: '7gbit' is not 10gbit, 20gbit"},
      {"[[device]]\nlink_layer = \"ib\"", "'ib' is not ethernet or infiniband"},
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
