#include "runtime/links/udp/backlog.hpp"

#include <gtest/gtest.h>

#include "runtime/links/udp/udp_peers.hpp"

namespace softhca::runtime {
namespace {

constexpr Instant kStart{1h};

TEST(BacklogMeter, AnEmptySocketWithNoReaderAtWorkIsReadUntilNow) {
  BacklogMeter meter;
  meter.update({.round = 2}, kStart);
  EXPECT_EQ(meter.read_until(), kStart);
  EXPECT_EQ(meter.lag(), 0ms);
}

TEST(BacklogMeter, AReaderThatIsPausedMayHoldPacketsThoughTheSocketIsEmpty) {
  BacklogMeter meter;
  meter.update({.round = 3}, kStart);
  meter.update({.round = 3}, kStart + 900ms);
  EXPECT_LT(meter.read_until(), kStart);
  EXPECT_EQ(meter.lag(), 900ms);
}

TEST(BacklogMeter, APollerThatIsAlwaysFoundReadingIsNotBehind) {
  BacklogMeter meter;
  meter.update({.round = 3}, kStart);
  meter.update({.round = 901}, kStart + 4ms);
  EXPECT_EQ(meter.read_until(), kStart);
  EXPECT_EQ(meter.lag(), 0ms);
}

TEST(BacklogMeter, ASocketThatIsNeverEmptyIsReadUntilSomeTime) {
  BacklogMeter meter;
  meter.update({.queued_bytes = 5000}, kStart);
  meter.update({.queued_bytes = 5000, .round = 2, .delivered_bytes = 4999}, kStart + 4ms);
  EXPECT_LT(meter.read_until(), kStart);
  meter.update({.queued_bytes = 5000, .round = 4, .delivered_bytes = 5000}, kStart + 8ms);
  EXPECT_EQ(meter.read_until(), kStart);
}

TEST(BacklogMeter, WhatAReaderAlreadyHeldDoesNotCountTowardsTheQueue) {
  BacklogMeter meter;
  meter.update({.queued_bytes = 800, .round = 1}, kStart);
  meter.update({.queued_bytes = 800, .round = 2, .delivered_bytes = 65'000}, kStart + 4ms);
  EXPECT_LT(meter.read_until(), kStart);
  meter.update({.queued_bytes = 800, .round = 6, .last_empty_round = 5, .delivered_bytes = 65'300},
               kStart + 8ms);
  EXPECT_EQ(meter.read_until(), kStart);
}

TEST(BacklogMeter, WhatPiledUpDuringAPauseStillCountsAsOld) {
  BacklogMeter meter;
  meter.update({.round = 1}, kStart);
  meter.update({.queued_bytes = 90'000, .round = 1}, kStart + 900ms);
  meter.update({.queued_bytes = 80'000, .round = 4, .delivered_bytes = 9000}, kStart + 904ms);
  meter.update({.queued_bytes = 70'000, .round = 6, .delivered_bytes = 18'000}, kStart + 908ms);
  EXPECT_GE(meter.lag(), 900ms);
}

TEST(NoticeSchedule, NothingIsSentForAShortLagOrForOldDrops) {
  NoticeSchedule schedule{7};
  EXPECT_FALSE(schedule.has_news(0ms, 7));
  EXPECT_FALSE(schedule.take_due(4ms, 7, 1, kStart));
}

TEST(NoticeSchedule, AnOverflowIsToldOnceAndNeverForgotten) {
  NoticeSchedule schedule{0};
  EXPECT_TRUE(schedule.take_due(0ms, 1, 1, kStart).value().has_overflowed);
  EXPECT_FALSE(schedule.take_due(0ms, 2, 1, kStart + 1ms));
  EXPECT_TRUE(schedule.take_due(0ms, 2, 1, kStart + 1s).value().has_overflowed);
  EXPECT_FALSE(schedule.has_news(0ms, 2));
}

TEST(NoticeSchedule, APeerBelievesInALagForAsLongAsItLastsAndNotMuchLonger) {
  constexpr Duration kTimeout = 1ms;
  for (const std::size_t peers : {1, 30, 1000}) {
    NoticeSchedule schedule{0};
    PeerLoad heard;
    const auto is_behind = [&](Instant now) {
      return heard.link_load({}, 0).is_peer_behind(now, kTimeout);
    };
    int notices = 0;
    for (Duration lag = 4ms; lag <= 10s; lag += 4ms) {
      EXPECT_EQ(is_behind(kStart + lag), notices != 0) << peers << " peers, at " << lag / 1ms;
      if (const auto notice = schedule.take_due(lag, 0, peers, kStart + lag)) {
        heard.take(*notice, kStart + lag);
        ++notices;
      }
    }
    EXPECT_TRUE(notices > 0 && notices < 120) << notices;
    EXPECT_FALSE(is_behind(kStart + 10s + 300ms));
  }
}

TEST(BusyNotice, IsASoundPacketThatSurvivesTheWire) {
  const wire::Envelope envelope{{Gid::from_ipv4(1), Gid::from_ipv4(2)}, 4791, 4791};
  const BusyNotice notice{.slot = 9, .lag = 12ms, .confirms_overflow = true};
  const BusyNotice::Datagram datagram = notice.write(envelope, Qpn{0x4000});
  EXPECT_TRUE(wire::check_icrc(envelope, 0, datagram));
  wire::Packet packet;
  ASSERT_TRUE(wire::parse(Bytes{datagram}.first(datagram.size() - wire::kIcrcSize), packet));
  ASSERT_TRUE(BusyNotice::is_one(packet));
  EXPECT_EQ(BusyNotice::parse(packet), notice);
}

TEST(PeerLoad, OurOverflowsExcuseAPeerOnlyOnceUnlessItConfirmsThem) {
  PeerLoad peer;
  const auto overflows = [&](std::uint32_t drops) { return peer.link_load({}, drops).overflows; };
  EXPECT_NE(overflows(5), overflows(0));
  peer.await_confirmation(5);
  peer.await_confirmation(9);
  EXPECT_EQ(overflows(20), overflows(5));
  peer.take({.confirms_overflow = true}, kStart);
  EXPECT_NE(overflows(20), overflows(5));
}

TEST(UdpPeers, ANoticeHoldsForTheBlocksOfItsSendersSocketAlone) {
  const Gid here = Gid::from_ipv4(1);
  const Gid there = Gid::from_ipv4(2);
  const auto handle = std::make_shared<int>();
  UdpPeers peers;
  const auto add = [&](const Gid& address, adapter::Block block) {
    auto load = std::make_shared<PeerLoad>();
    peers.add({here, address, block, 0, load, handle});
    return load;
  };
  const std::array loads{add(there, 3), add(there, 35), add(there, 4), add(Gid::from_ipv4(3), 3)};

  peers.take({.slot = 3, .lag = 20ms}, {there, here}, kStart);
  const std::array<Duration, 4> expected{20ms, 20ms, 0ms, 0ms};
  for (std::size_t i = 0; i < loads.size(); ++i) {
    EXPECT_EQ(loads[i]->link_load({}, 0).peer_lag, expected[i]) << i;
  }
}

TEST(UdpPeers, OnlyAPeerToWhichAQpLeadsIsAnswered) {
  const wire::Path back{Gid::from_ipv4(2), Gid::from_ipv4(1)};
  std::vector handles{std::make_shared<int>()};
  UdpPeers peers;
  peers.add({back.destination, back.source, 3, 0, std::make_shared<PeerLoad>(), handles.front()});
  peers.take({.slot = 3, .has_overflowed = true}, back, kStart);
  EXPECT_TRUE(peers.take_overflowed().empty());

  handles.push_back(handles.front());
  peers.take({.slot = 3, .has_overflowed = true}, back, kStart);
  EXPECT_EQ(peers.take_overflowed().size(), 1U);
}

}  // namespace
}  // namespace softhca::runtime
