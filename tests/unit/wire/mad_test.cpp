#include "core/wire/mad.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/wire/cm_ip_header.hpp"
#include "support/capture.hpp"

namespace softhca::wire {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

std::vector<Mad> captured_mads(const std::string& name) {
  constexpr std::size_t kHeaders = 20;
  std::vector<Mad> mads;
  for (const auto& packet : testing::read_capture(name)) {
    if ((load_be32(&packet.datagram[4]) & 0xffffff) != kManagementQpn.value()) continue;
    mads.push_back(load_unaligned<Mad>(&packet.datagram[kHeaders]));
  }
  return mads;
}

template <typename Body>
Body captured(const std::string& name, std::size_t index) {
  return std::get<Body>(decode_mad(captured_mads(name).at(index)).value().body);
}

TEST(Mad, EveryMessageOfLinuxIsEncodedAgainToTheSameBytes) {
  std::vector<std::string_view> names;
  for (const char* capture : {"cm-rping", "cm-reject", "cm-sidr", "cm-rping-ipv6"}) {
    for (const Mad& mad : captured_mads(capture)) {
      const CmMessage message = decode_mad(mad).value();
      EXPECT_THAT(encode_mad(message), ElementsAreArray(mad)) << capture;
      names.push_back(name_of(message.body));
    }
  }
  EXPECT_THAT(names, ElementsAre("REQ", "REP", "RTU", "DREQ", "DREP", "REQ", "REJ", "SIDR_REQ",
                                 "SIDR_REP", "REQ", "REP", "RTU", "DREQ", "DREP"));
}

TEST(Mad, ARequestHasTheFieldsThatWiresharkShows) {
  const auto req = captured<Req>("cm-rping", 0);
  EXPECT_EQ(req.local_id, CommId{0x552d7716});
  EXPECT_EQ(CmService::from_id(req.service_id), (CmService{PortSpace::kTcp, 7174}));
  EXPECT_EQ(req.guid, 0xfffe000012U);
  EXPECT_EQ(req.qpn, Qpn{0x11});
  EXPECT_EQ(req.starting_psn, Psn{0xf77353});
  EXPECT_EQ(req.responder_resources, 1);
  EXPECT_EQ(req.remote_response_timeout, 20);
  EXPECT_EQ(req.local_response_timeout, 20);
  EXPECT_EQ(req.retry_count, 7);
  EXPECT_EQ(req.max_cm_retries, 15);
  EXPECT_EQ(req.mtu, 5);
  EXPECT_EQ(req.local_gid, Gid::parse("192.0.2.12"));
  EXPECT_EQ(req.flow_label, 31 * 0x99fc + 7174 - (1 << 20));
  EXPECT_EQ(req.hop_limit, 64);
  EXPECT_EQ(req.ack_timeout, 17);
}

TEST(Mad, AReplyHasTheFieldsThatWiresharkShows) {
  const auto rep = captured<Rep>("cm-rping", 1);
  EXPECT_EQ(rep.local_id, CommId{0xfb1c52b4});
  EXPECT_EQ(rep.remote_id, CommId{0x552d7716});
  EXPECT_EQ(rep.starting_psn, Psn{0xb615d3});
  EXPECT_EQ(rep.target_ack_delay, 15);
  EXPECT_EQ(rep.rnr_retry_count, 7);
  EXPECT_EQ(rep.guid, 0xfffe000011U);
}

TEST(Mad, ARejectOfAnUnknownServiceHasNoLocalId) {
  const auto rej = captured<Rej>("cm-reject", 1);
  EXPECT_EQ(rej.reason, RejectReason::kInvalidServiceId);
  EXPECT_EQ(local_id_of(rej), CommId::kNone);
  EXPECT_EQ(remote_id_of(rej), CommId{0x0195aa46});
}

TEST(Mad, AServiceResolutionReplyNamesTheQpAndItsKey) {
  const auto reply = captured<SidrRep>("cm-sidr", 1);
  EXPECT_EQ(reply.remote_id, captured<SidrReq>("cm-sidr", 0).local_id);
  EXPECT_EQ(reply.service_id, 0x01111c06U);
  EXPECT_EQ(reply.qkey, 0x01234567U);
}

TEST(Mad, FieldsThatShareAByteKeepToTheirBits) {
  const Mad req = encode_mad({.body = Req{.transport = CmTransport::kExtended,
                                          .extended_transport = 1,
                                          .srq = true,
                                          .retry_count = 0xff}});
  EXPECT_EQ(req[24 + 43], 0x06);
  EXPECT_EQ(req[24 + 47], 0x07);
  EXPECT_EQ(req[24 + 51], 0x09);

  const Mad mra = encode_mad({.body = Mra{.subject = Subject::kOther, .service_timeout = 24}});
  EXPECT_EQ(load_be16(&mra[24 + 8]), 0x80c0);
}

TEST(Mad, TheVendorOfAReplyIsScatteredOverThreeBytes) {
  const Ece ece{.vendor = 0x123456, .options = 0xa1b2c3d4};
  const Mad mad = encode_mad({.body = Rep{.ece = ece}});
  EXPECT_THAT((Octets<3>{mad[24 + 15], mad[24 + 19], mad[24 + 23]}), ElementsAre(0x12, 0x34, 0x56));
  EXPECT_EQ(load_be32(&mad[20]), ece.options);
  EXPECT_EQ(std::get<Rep>(decode_mad(mad)->body).ece, ece);
}

TEST(Mad, OtherSizesClassesAndAttributesAreRefused) {
  const Mad good = encode_mad({.body = Rtu{}});
  ASSERT_TRUE(decode_mad(good));
  EXPECT_FALSE(decode_mad(Bytes{good}.first(255)));
  for (const std::size_t offset : {0, 1, 2, 3, 16}) {
    Mad bad = good;
    bad[offset] ^= 0x40;
    EXPECT_FALSE(decode_mad(bad)) << offset;
  }
}

TEST(CmIpHeader, BothIpVersionsAreWrittenAsLinuxWritesThem) {
  for (const auto& [capture, source] :
       {std::pair{"cm-rping", "192.0.2.12"}, std::pair{"cm-rping-ipv6", "2001:db8::12"}}) {
    const auto req = captured<Req>(capture, 0);
    const CmIpHeader header = CmIpHeader::parse(req.private_data).value();
    EXPECT_EQ(header.source, Gid::parse(source));
    EXPECT_EQ(header.destination, req.remote_gid);

    Octets<CmIpHeader::kSize> written{};
    header.write(written);
    EXPECT_THAT(written, ElementsAreArray(req.private_data.data(), written.size()));
  }
}

TEST(CmIpHeader, UnknownVersionsAreRefused) {
  EXPECT_FALSE(CmIpHeader::parse(Octets<36>{0x10, 0x40}));
  EXPECT_FALSE(CmIpHeader::parse(Octets<36>{0x00, 0x50}));
  EXPECT_FALSE(CmIpHeader::parse(Octets<35>{0x00, 0x40}));
}

}  // namespace
}  // namespace softhca::wire
