#include "core/base/gid.hpp"

#include <gtest/gtest.h>

namespace softhca {
namespace {

TEST(Gid, AnIpv4AddressIsMappedIntoIpv6) {
  const Gid gid = *Gid::parse("192.0.2.1");
  EXPECT_EQ(gid, *Gid::parse("::ffff:c000:201"));
  EXPECT_EQ(gid.ipv4(), 0xc0000201U);
  EXPECT_EQ(gid.to_string(), "192.0.2.1");
}

TEST(Gid, KindsOfAddressAreKnownInBothVersions) {
  EXPECT_TRUE(Gid::parse("127.9.9.9")->is_loopback());
  EXPECT_TRUE(Gid::parse("::1")->is_loopback());
  EXPECT_TRUE(Gid::parse("239.1.1.1")->is_multicast());
  EXPECT_TRUE(Gid::parse("ff0e::1")->is_multicast());
  EXPECT_TRUE(Gid::parse("fe80::1")->is_link_local());
  EXPECT_TRUE(Gid::parse("0.0.0.0")->is_unspecified());
  EXPECT_FALSE(Gid::parse("2001:db8::1")->is_ipv4());
  EXPECT_FALSE(Gid::parse("softhca"));
}

}  // namespace
}  // namespace softhca
