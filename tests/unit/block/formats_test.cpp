#include <gtest/gtest.h>

#include "block/messages.hpp"
#include "block/settings.hpp"
#include "rtrs/messages.hpp"
#include "support/rtrs_capture.hpp"

namespace softhca::block {
namespace {

using namespace std::chrono_literals;

struct Conversation {
  std::vector<Message> requests;
  /// The data of the reads.
  std::vector<std::vector<std::uint8_t>> replies;
};

Conversation captured_conversation() {
  const auto capture = testing::read_rtrs_capture("rnbd-no-invalidate");
  const auto geometry = rtrs::decode_connect_reply(capture.connect_reply)->geometry;
  const auto chunks = rtrs::decode_info_response(capture.messages[1].payload, geometry).value();
  Conversation conversation;
  for (const auto& message : capture.messages) {
    if (message.is_write && !message.immediate) conversation.replies.push_back(message.payload);
    if (!message.is_from_client || !message.is_write || message.payload.empty()) continue;
    const auto place = rtrs::Immediate{*message.immediate}.request_place(geometry.queue_depth);
    const std::size_t end = chunks[place.chunk].address + place.offset - message.address;
    const std::size_t size = rtrs::get<std::uint16_t>(message.payload, end + 2);
    conversation.requests.push_back(
        decode_message(Bytes{message.payload}.subspan(end - size, size)).value());
  }
  return conversation;
}

TEST(RnbdMessages, TheRequestsOfLinuxAreUnderstood) {
  const std::vector<Message> requests = captured_conversation().requests;
  ASSERT_EQ(requests.size(), 8U);
  EXPECT_EQ(std::get<Hello>(requests[0]).version, 2);
  EXPECT_EQ(std::get<Open>(requests[1]).name, "/dev/ram0");
  EXPECT_EQ(std::get<Open>(requests[1]).mode, AccessMode::kReadWrite);
  for (const auto& [index, operation] : {std::pair{5, Operation::kWrite}, {6, Operation::kRead}}) {
    const Io io = std::get<Io>(requests[index]);
    EXPECT_EQ(io.operation, operation);
    EXPECT_EQ(io.sector, 12288U / 512);
    EXPECT_EQ(io.length, 4096U);
  }
  EXPECT_EQ(std::get<Close>(requests[7]).disk, 0U);
}

TEST(RnbdMessages, TheRepliesOfLinuxAreUnderstood) {
  const auto replies = captured_conversation().replies;
  EXPECT_EQ(decode_hello_reply(replies[0])->version, 2);
  const OpenReply reply = decode_open_reply(replies[1]).value();
  EXPECT_EQ(reply.sectors, (16U << 20) / 512);
  EXPECT_EQ(reply.logical_block_size, 512);
  EXPECT_EQ(reply.physical_block_size, 4096);
  EXPECT_TRUE(
      std::ranges::equal(Bytes{encode(reply)}.subspan(4, 38), Bytes{replies[1]}.subspan(4, 38)));
}

TEST(RnbdMessages, ShortOrEndlessOrUnknownRequestsAreMalformed) {
  const auto io =
      encode(Io{.sector = 1ULL << 40, .operation = Operation::kWrite, .flags = Io::kFua});
  EXPECT_EQ(rtrs::get<std::uint32_t>(io, 16), 0x201U);
  EXPECT_EQ(std::get<Io>(*decode_message(Bytes{io}.first(24))).sector, 1ULL << 40);
  EXPECT_FALSE(decode_message(Bytes{io}.first(23)));
  EXPECT_FALSE(decode_message({}));
  EXPECT_FALSE(decode_message(encode(HelloReply{})));
  EXPECT_FALSE(decode_message(encode(Open{static_cast<AccessMode>(3), "disk"})));
  auto open = encode(Open{.name = std::string(254, 'x')});
  EXPECT_TRUE(decode_message(open));
  open[260] = 'x';
  EXPECT_FALSE(decode_message(open));
}

TEST(Subnet, ContainsTheAddressesWithItsPrefix) {
  const auto contains = [](const char* network, const char* address) {
    return Subnet::parse(network)->contains(rtrs::Address::parse(address, 0));
  };
  EXPECT_TRUE(contains("192.0.2.64/27", "192.0.2.95"));
  EXPECT_FALSE(contains("192.0.2.64/27", "192.0.2.96"));
  EXPECT_TRUE(contains("192.0.2.1", "::ffff:192.0.2.1"));
  EXPECT_FALSE(contains("192.0.2.1", "192.0.2.0"));
  EXPECT_TRUE(contains("2001:db8::/32", "2001:db8:ffff::1"));
  EXPECT_FALSE(contains("0.0.0.0/0", "::1"));
  for (const char* text : {"192.0.2.0/33", "192.0.2.0/", "192.0.2/24", "localhost", "::/129", ""}) {
    EXPECT_FALSE(Subnet::parse(text)) << text;
  }
}

TEST(BlockSettings, TimesHaveUnitsAndSecondsAreTheDefault) {
  MapSettings settings;
  for (const auto& [text, time] :
       {std::pair<const char*, rtrs::Duration>{"2", 2s}, {"1.5s", 1500ms}, {"250ms", 250ms}}) {
    EXPECT_TRUE(apply(settings, "no-path-timeout", text));
    EXPECT_EQ(settings.transport.no_path_timeout, time);
  }
  for (const char* text : {"", "-1", "nan", "1e99", "5m", "s"}) {
    EXPECT_FALSE(apply(settings, "no-path-timeout", text)) << text;
  }
}

TEST(BlockSettings, SizesHaveUnitsAndChoicesHaveNoLetterCase) {
  ServeSettings server;
  EXPECT_TRUE(apply(server, "chunk-size", "64KiB"));
  EXPECT_EQ(server.transport.chunk_size, 65536U);
  EXPECT_FALSE(apply(server, "chunk-size", "8GiB"));
  MapSettings client;
  EXPECT_TRUE(apply(client, "policy", "Round-Robin"));
  EXPECT_EQ(client.transport.policy, rtrs::Policy::kRoundRobin);
  EXPECT_TRUE(apply(client, "access-mode", "RO"));
  EXPECT_EQ(client.mode, AccessMode::kReadOnly);
}

}  // namespace
}  // namespace softhca::block
