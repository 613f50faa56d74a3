#include "core/wire/packet.hpp"

#include <gtest/gtest.h>

#include "core/wire/icrc.hpp"
#include "support/capture.hpp"

namespace softhca::wire {
namespace {

using softhca::testing::CapturedPacket;
using softhca::testing::read_capture;

Envelope envelope_of(const CapturedPacket& captured) {
  return {{captured.source, captured.destination}, captured.source_port, captured.destination_port};
}

Packet parsed(const CapturedPacket& captured) {
  Packet packet;
  EXPECT_TRUE(parse(Bytes{captured.datagram}.first(captured.datagram.size() - kIcrcSize), packet));
  return packet;
}

class EveryCapture : public ::testing::TestWithParam<const char*> {};

TEST_P(EveryCapture, IsReproducedByteForByteFromItsFields) {
  const auto capture = read_capture(GetParam());
  ASSERT_FALSE(capture.empty());
  for (const CapturedPacket& captured : capture) {
    const auto [header, payload, partition_key] = parsed(captured);
    std::vector<std::uint8_t> rebuilt(packet_size(header.opcode, payload.size()) + kIcrcSize);
    std::ranges::copy(payload, write_headers(header, payload.size(), rebuilt.data()));
    write_icrc(envelope_of(captured), captured.ipv4_id, rebuilt);
    EXPECT_EQ(rebuilt, captured.datagram);
  }
}

TEST_P(EveryCapture, PassesTheIcrcCheckWithoutItsIpv4Identification) {
  for (const CapturedPacket& captured : read_capture(GetParam())) {
    EXPECT_TRUE(check_icrc(envelope_of(captured), 0, captured.datagram));
  }
}

INSTANTIATE_TEST_SUITE_P(Wire, EveryCapture,
                         ::testing::Values("rc-send", "rc-write", "rc-read", "rc-atomic",
                                           "rc-psn-wrap", "uc", "ud", "nak-rnr", "nak-access",
                                           "nak-sequence", "nak-short-receive", "cm-rping",
                                           "cm-rping-ipv6", "cm-reject", "cm-sidr"));

TEST(Icrc, CatchesAnyFlippedBitExceptTheCongestionMarks) {
  for (const char* name : {"rc-write", "cm-rping-ipv6"}) {
    CapturedPacket captured = read_capture(name).front();
    for (std::size_t bit = 0; bit < captured.datagram.size() * 8; ++bit) {
      captured.datagram[bit / 8] ^= 1 << bit % 8;
      ASSERT_EQ(check_icrc(envelope_of(captured), 0, captured.datagram), bit / 8 == 4) << bit;
      captured.datagram[bit / 8] ^= 1 << bit % 8;
    }
  }
}

TEST(Packet, AWriteCarriesItsLengthFirstAndItsPaddingLast) {
  const auto capture = read_capture("rc-write");
  const Packet first = parsed(capture[0]);
  EXPECT_EQ(first.header.opcode, Opcode(Service::kRc, Operation::kWriteFirst));
  EXPECT_EQ(first.header.psn, Psn{0x100});
  EXPECT_EQ(first.header.length, 3501U);
  EXPECT_EQ(first.payload.size(), 1024U);

  const Packet last = parsed(capture[3]);
  EXPECT_TRUE(last.header.ack_requested);
  EXPECT_EQ(last.payload.size(), 3501U - 3 * 1024);
}

TEST(Packet, AtomicOperandsAreBigEndian) {
  const auto capture = read_capture("rc-atomic");
  EXPECT_EQ(parsed(capture[0]).header.operand, 5U);
  EXPECT_EQ(parsed(capture[1]).header.operand, 0x0706050403020100U);
  EXPECT_EQ(parsed(capture[2]).header.compare, 0x0706050403020105U);
  EXPECT_EQ(parsed(capture[2]).header.operand, 42U);
}

TEST(Packet, ADatagramNamesItsQueueKey) {
  const Header header = parsed(read_capture("ud")[1]).header;
  EXPECT_EQ(header.queue_key, 0x11111111U);
  EXPECT_EQ(header.immediate, 0x11223344U);
}

TEST(Packet, ASyndromeGivesItsCodeOrItsDelay) {
  EXPECT_EQ(parsed(read_capture("nak-rnr")[1]).header.syndrome.not_ready_delay(), 163840us);
  EXPECT_EQ(parsed(read_capture("nak-access")[1]).header.syndrome,
            Syndrome::nak(NakCode::kRemoteAccess));
  EXPECT_EQ(Syndrome::receiver_not_ready(0).not_ready_delay(), 655360us);
}

TEST(Packet, ShortUnknownOrFuturePacketsAreRefused) {
  std::vector<std::uint8_t> bytes = read_capture("rc-write")[0].datagram;
  Packet packet;
  EXPECT_FALSE(parse(Bytes{bytes}.first(kBaseHeaderSize + 15), packet));
  bytes[1] = 1;
  EXPECT_FALSE(parse(bytes, packet));
  bytes[1] = 0;
  bytes[0] = Opcode{Service::kUc, Operation::kReadRequest}.value();
  EXPECT_FALSE(parse(bytes, packet));
}

TEST(RoutingHeader, GivesBackItsPathInBothVersions) {
  const Path ipv4{*Gid::parse("192.0.2.1"), *Gid::parse("192.0.2.2"), 0, 0x68, 9};
  const Path ipv6{*Gid::parse("2001:db8::1"), *Gid::parse("2001:db8::2"), 0x12345, 0x68, 9};
  EXPECT_EQ(parse_routing_header(make_routing_header(ipv4, 24)), ipv4);
  EXPECT_EQ(parse_routing_header(make_routing_header(ipv6, 24)), ipv6);
  EXPECT_EQ(parse_routing_header({}), std::nullopt);

  const RoutingHeader header = make_routing_header({ipv4.source, ipv4.destination}, 24);
  EXPECT_EQ(load_be16(&header[30]), 0xb6b5);
}

}  // namespace
}  // namespace softhca::wire
