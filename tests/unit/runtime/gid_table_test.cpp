#include "runtime/ports/gid_table.hpp"

#include <gmock/gmock.h>

namespace softhca::runtime {
namespace {

using adapter::GidOrder;
using testing::ElementsAre;

Gid gid_named(const char* text) { return Gid::parse(text).value(); }

Interface interface_with(std::uint32_t index, std::initializer_list<const char*> addresses) {
  Interface made{.name = "eth" + std::to_string(index), .index = index, .is_loopback = false};
  for (const char* address : addresses) made.addresses.push_back({gid_named(address), 24});
  return made;
}

GidTable::Change follow_alone(GidTable& table, const Interface& own) {
  return table.follow(own, std::array{Interface{}, own});
}

std::vector<std::string> listing_of(const GidTable& table) {
  std::vector<std::string> listing;
  for (const GidEntry& entry : table.entries()) {
    listing.push_back(entry.gid.to_string() + (entry.is_roce_v1 ? " v1" : ""));
  }
  return listing;
}

TEST(GidTable, AnAddressKeepsItsIndexAndAFreePlaceIsUsedAgain) {
  GidTable table{GidOrder::kCompact, false};
  follow_alone(table, interface_with(2, {"2001:db8::1", "10.0.0.1", "2001:db8::2", "fe80::1"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "10.0.0.1", "2001:db8::1", "2001:db8::2"));

  const auto change = follow_alone(table, interface_with(2, {"2001:db8::2", "fe80::1"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "::", "::", "2001:db8::2"));
  EXPECT_THAT(change.lost, ElementsAre(gid_named("10.0.0.1"), gid_named("2001:db8::1")));

  const Interface last = interface_with(2, {"2001:db8::2", "2001:db8::3", "10.0.0.7", "fe80::1"});
  EXPECT_TRUE(follow_alone(table, last).has_new_gids);
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "10.0.0.7", "2001:db8::3", "2001:db8::2"));
  EXPECT_FALSE(follow_alone(table, last).has_new_gids);
}

TEST(GidTable, ASecondAddressDoesNotAlsoTakeThePlaceOfTheFirst) {
  GidTable table{GidOrder::kCompact, false};
  follow_alone(table, interface_with(2, {"fe80::1", "10.0.0.1", "10.5.0.7"}));
  follow_alone(table, interface_with(2, {"fe80::1", "10.5.0.7"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "::", "10.5.0.7"));
  follow_alone(table, interface_with(2, {"fe80::1", "10.5.0.7", "10.0.0.1"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "10.0.0.1", "10.5.0.7"));
}

TEST(GidTable, ConnectXListsEachAddressTwiceAndFindsTheSecond) {
  GidTable table{GidOrder::kConnectX, false};
  follow_alone(table, interface_with(2, {"10.0.0.1", "fe80::1"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1 v1", "fe80::1", "10.0.0.1 v1", "10.0.0.1"));
  EXPECT_EQ(table.find(gid_named("10.0.0.1")), 3U);
}

TEST(GidTable, TheLoopbackStandsInUntilTheInterfaceHasAnIpv4Address) {
  GidTable table{GidOrder::kCompact, true};
  follow_alone(table, interface_with(2, {"fe80::1"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "127.0.0.1"));

  const auto change = follow_alone(table, interface_with(2, {"fe80::1", "10.0.0.1"}));
  EXPECT_THAT(listing_of(table), ElementsAre("fe80::1", "10.0.0.1"));
  EXPECT_THAT(change.lost, ElementsAre());
}

TEST(GidTable, AnAdoptedAddressGoesWhenTheHostLosesIt) {
  GidTable table{GidOrder::kCompact, true};
  const std::array host{interface_with(2, {"10.0.0.1"}), interface_with(3, {"10.1.0.1"})};
  table.follow(host[0], host);
  EXPECT_EQ(table.add(find_address(host, gid_named("10.1.0.1")).value()), 2U);
  EXPECT_FALSE(table.follow(host[0], host).has_new_gids);
  EXPECT_THAT(follow_alone(table, host[0]).lost, ElementsAre(gid_named("10.1.0.1")));
}

TEST(GidTable, AFullTableTakesNoMore) {
  GidTable table{GidOrder::kConnectX, true};
  follow_alone(table, interface_with(2, {"10.0.0.1"}));
  std::uint32_t added = 0;
  while (table.add({Gid::from_ipv4(0x7f000002 + added)})) ++added;
  EXPECT_EQ(added, GidTable::kSize / 2 - 2);
  EXPECT_EQ(table.entries().size(), GidTable::kSize);
}

TEST(HostAddress, ASubnetEndsAtItsPrefix) {
  const HostAddress address{.gid = gid_named("10.0.0.1"), .prefix_length = 23};
  EXPECT_TRUE(address.has_in_subnet(gid_named("10.0.1.255")));
  EXPECT_FALSE(address.has_in_subnet(gid_named("10.0.2.0")));
  EXPECT_FALSE(address.has_in_subnet(gid_named("::a00:1")));
}

}  // namespace
}  // namespace softhca::runtime
