#include "rtrs/messages.hpp"

#include <map>

#include <gtest/gtest.h>

#include "rtrs/checks.hpp"
#include "support/rtrs_capture.hpp"

namespace softhca::rtrs {
namespace {

using Type = Immediate::Type;

std::vector<std::uint8_t> as_vector(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

/// The parameter is the name of a capture.
class LinuxSession : public ::testing::TestWithParam<std::string> {
 protected:
  testing::RtrsCapture capture = testing::read_rtrs_capture(GetParam());
  ConnectReply reply = decode_connect_reply(capture.connect_reply).value();
  std::vector<RemoteBuffer> chunks =
      decode_info_response(capture.messages.at(1).payload, reply.geometry).value();

  /// Checks that we would have sent `message` as Linux did, and returns its chunk and header.
  std::pair<std::uint32_t, RequestHeader> check_request(const testing::CapturedMessage& message) {
    const Immediate::Place place = Immediate{*message.immediate}.request_place(16);
    EXPECT_EQ(Immediate::request(place, 16).value(), message.immediate);
    EXPECT_EQ(message.key, chunks.at(place.chunk).key);

    std::vector<std::uint8_t> chunk(reply.geometry.chunk_size());
    const std::size_t start = message.address - chunks[place.chunk].address;
    std::ranges::copy(message.payload, &chunk.at(start));
    const RequestHeader header = decode_request_header(chunk, place.offset).value();
    EXPECT_EQ(start, header.direction == Direction::kRead ? place.offset - header.message_size : 0);

    std::vector<std::uint8_t> again(RequestHeader::kMaxSize);
    again.resize(encode(header, again));
    EXPECT_EQ(again, as_vector(Bytes{message.payload}.subspan(place.offset - start)));
    return {place.chunk, header};
  }
};

INSTANTIATE_TEST_SUITE_P(Captures, LinuxSession, ::testing::Values("rnbd", "rnbd-no-invalidate"));

TEST_P(LinuxSession, TheHandshakeIsEncodedAgainToTheSameBytes) {
  const ConnectRequest request = decode_connect_request(capture.connect_request).value();
  EXPECT_EQ(request.connection, 0);
  EXPECT_EQ(request.connection_count, 2);
  EXPECT_EQ(request.attempt, 1);
  EXPECT_TRUE(request.may_create_session);
  // Linux does not clear the reserved bytes.
  EXPECT_EQ(as_vector(Bytes{encode(request)}.subspan(2, 42)),
            as_vector(Bytes{capture.connect_request}.subspan(2, 42)));

  EXPECT_EQ(reply.geometry.queue_depth, 16);
  EXPECT_EQ(reply.geometry.max_data_size, 126976U);
  EXPECT_EQ(reply.geometry.max_header_size, 4096U);
  EXPECT_EQ(reply.renews_keys, GetParam() == "rnbd");
  EXPECT_EQ(as_vector(encode(reply)), as_vector(Bytes{capture.connect_reply}.first(56)));

  EXPECT_EQ(decode_info_request(capture.messages[0].payload), "demo");
  EXPECT_EQ(decode_info_request(encode_info_request("demo")), "demo");
  const RemoteBuffer whole{chunks[0].address, chunks[0].key, 16 * 131072};
  EXPECT_EQ(encode_info_response(reply.renews_keys ? std::span{chunks} : std::span{&whole, 1}),
            capture.messages[1].payload);
}

TEST_P(LinuxSession, EveryRequestGoesToItsChunkWithTheLatestKeyAndIsAnswered) {
  std::map<std::uint32_t, RequestHeader> outstanding;
  std::map<Type, int> counts;
  std::optional<std::uint32_t> invalidated;
  for (const auto& message : std::span{capture.messages}.subspan(2)) {
    if (message.invalidated_key) invalidated = message.invalidated_key;
    if (!message.immediate) continue;
    const Immediate immediate{*message.immediate};
    ++counts[immediate.type()];
    if (immediate.type() == Type::kRequest) outstanding.insert(check_request(message));
    if (immediate.type() != Type::kResponse && immediate.type() != Type::kResponseAfterInvalidate) {
      continue;
    }
    const std::uint32_t chunk = immediate.response_chunk();
    const RequestHeader header = outstanding.at(chunk);
    outstanding.erase(chunk);
    EXPECT_EQ(Immediate::response(chunk, 0, header.invalidate_reply_key).value(),
              immediate.value());
    if (header.invalidate_reply_key) {
      EXPECT_EQ(invalidated, header.reply_buffer->key);
    }
    if (reply.renews_keys) {
      const KeyRenewal renewal = decode_key_renewal(message.payload).value();
      chunks.at(renewal.chunk).key = renewal.key;
    }
  }
  EXPECT_TRUE(outstanding.empty());
  EXPECT_EQ(counts.size(), 5U);
  EXPECT_EQ(counts[Type::kResponse], 2);
  EXPECT_EQ(counts[Type::kHeartbeat], counts[Type::kHeartbeatAnswer]);
}

TEST(Immediate, TheSplitOfARequestDependsOnTheQueueDepthAndThatOfAResponseDoesNot) {
  EXPECT_EQ(Immediate::request({3, 4128}, 512).value(), 0x00181020U);
  EXPECT_EQ(Immediate::request({3, 4128}, 128).value(), 0x00601020U);
  EXPECT_EQ(Immediate::request({3, 4128}, 100).value(), 0x00601020U);
  EXPECT_EQ(Immediate{0x0fffffff}.request_place(1).chunk, 0U);
  EXPECT_EQ(Immediate::response(3, EIO, false).value(), 0x10280003U);
}

TEST(Immediate, AnErrorThatDoesNotFitIsStillAnError) {
  EXPECT_EQ(Immediate::response(3, 512, false).response_error(), EIO);
  EXPECT_EQ(Immediate::response(3, -ENOSPC, false).response_error(), EIO);
  EXPECT_EQ(Immediate::response(3, 511, false).response_error(), 511);
}

TEST(ConnectMessages, ARejectCarriesANegativeErrno) {
  const PrivateData bytes = encode(ConnectReply{.error = ECONNRESET});
  EXPECT_EQ(static_cast<std::int16_t>(get<std::uint16_t>(bytes, 4)), -104);
  EXPECT_EQ(decode_connect_reply(bytes)->error, ECONNRESET);
}

TEST(ConnectMessages, OnlyTheMajorVersionCountsAndNumbersMustBeInRange) {
  PrivateData bytes = encode(ConnectRequest{.connection = 1, .connection_count = 2});
  bytes[4] = 9;
  EXPECT_TRUE(decode_connect_request(bytes));
  EXPECT_FALSE(decode_connect_request(Bytes{bytes}.first(55)));
  bytes[5] = 3;
  EXPECT_FALSE(decode_connect_request(bytes));
  EXPECT_FALSE(decode_connect_request(encode({.connection = 2, .connection_count = 2})));
  EXPECT_FALSE(decode_connect_request(encode({.connection = 0, .connection_count = 4097})));
}

TEST(InfoMessages, ANameMustBeLegalAndEnd) {
  EXPECT_FALSE(decode_info_request(encode_info_request("a/b")));
  EXPECT_FALSE(decode_info_request(encode_info_request("a.b")));
  InfoRequest endless = encode_info_request(std::string(254, 'x'));
  EXPECT_TRUE(decode_info_request(endless));
  endless[256] = 'x';
  EXPECT_FALSE(decode_info_request(endless));
}

TEST(InfoMessages, TheRegionsMustAddUpToTheQueueDepth) {
  const Geometry geometry = checked_geometry(4, 8192);
  const auto decode = [&](const std::vector<RemoteBuffer>& regions) {
    return decode_info_response(encode_info_response(regions), geometry);
  };
  EXPECT_EQ(decode({{0, 1, 8192}, {65536, 2, 3 * 8192}})->at(3), (RemoteBuffer{81920, 2, 8192}));
  EXPECT_FALSE(decode({{0, 1, 3 * 8192}}));
  EXPECT_FALSE(decode({{0, 1, 5 * 8192}}));
  EXPECT_FALSE(decode({{0, 1, 4 * 8192 + 1}}));
  EXPECT_FALSE(decode({{0, 1, 0}, {0, 1, 4 * 8192}}));
}

TEST(RequestHeader, NothingInItMayPointOutsideTheChunk) {
  const auto survives = [](const RequestHeader& header, std::size_t offset) {
    std::vector<std::uint8_t> memory(256);
    encode(header, std::span{memory}.subspan(offset));
    return decode_request_header(std::span{memory}.first(128), offset).has_value();
  };
  const auto read_into = [](std::uint32_t length) {
    return RequestHeader{.direction = Direction::kRead, .reply_buffer = RemoteBuffer{0, 0, length}};
  };
  EXPECT_TRUE(survives({.message_size = 124}, 124));
  EXPECT_FALSE(survives({.message_size = 0}, 125));
  EXPECT_FALSE(survives({.message_size = 9}, 8));
  EXPECT_TRUE(survives(read_into(128), 104));
  EXPECT_FALSE(survives(read_into(128), 105));
  EXPECT_FALSE(survives(read_into(129), 0));
  EXPECT_FALSE(survives(read_into(0), 0));
}

TEST(Geometry, AnImmediateMustBeAbleToNameEveryByte) {
  EXPECT_EQ(checked_geometry(2048, 131072).max_data_size, 126976U);
  EXPECT_THROW(checked_geometry(2049, 131072), Error);
  EXPECT_THROW(checked_geometry(0, 131072), Error);
  EXPECT_THROW(checked_geometry(1, 10000), Error);
}

}  // namespace
}  // namespace softhca::rtrs
