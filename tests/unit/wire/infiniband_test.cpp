#include "core/wire/infiniband.hpp"

#include <gtest/gtest.h>

namespace softhca::wire::infiniband {
namespace {

Gid gid_of(const char* text) { return Gid::parse(text).value_or(Gid{}); }

TEST(Lid, IsTheLowBitsOfTheAddressAndNeverZero) {
  EXPECT_EQ(lid_of(gid_of("10.1.0.2")), 2);
  EXPECT_EQ(lid_of(gid_of("192.168.200.5")), 0x4805);
  EXPECT_EQ(lid_of(gid_of("10.1.128.0")), kLastLid);
}

TEST(Lid, LeadsBackToAnyAddressWithin16383) {
  for (const char* text : {"10.1.0.1", "10.1.127.255", "192.168.200.5"}) {
    const Gid own = gid_of(text);
    for (int distance = -16383; distance <= 16383; ++distance) {
      const Gid peer = Gid::from_ipv4(own.ipv4() + distance);
      ASSERT_EQ(address_of(lid_of(peer), own), peer) << text << ' ' << distance;
    }
  }
}

TEST(Ipoib, APathKeepsItsGidsOnlyIfNoLidNamesIt) {
  const Gid own = gid_of("10.1.0.1");
  const auto path = [&](const char* from, const char* to) {
    const Gid destination = gid_of(to);
    return as_over_ipoib({.grh = {.dgid = load_unaligned<ibv_gid>(&destination)}, .is_global = 1},
                         gid_of(from), own);
  };
  EXPECT_EQ(path("10.1.0.1", "10.1.0.7").is_global, 0);
  EXPECT_EQ(path("10.1.0.1", "10.1.0.7").dlid, 7);
  EXPECT_EQ(path("10.1.0.1", "10.2.0.7").is_global, 1);
  EXPECT_EQ(path("10.1.0.9", "10.1.0.7").is_global, 1);
  EXPECT_EQ(path("2001:db8::1", "2001:db8::7").is_global, 1);

  const ibv_ah_attr group = path("10.1.0.1", "239.1.2.3");
  EXPECT_EQ(Gid::from_bytes(group.grh.dgid.raw), gid_of("ff12:401b:ffff::f01:203"));
  EXPECT_GE(group.dlid, kFirstMulticastLid);
}

}  // namespace
}  // namespace softhca::wire::infiniband
