#include "block/messages.hpp"

#include <bit>

namespace softhca::block {
namespace {

using rtrs::get, rtrs::put;
using std::uint16_t, std::uint32_t, std::uint64_t;

enum MessageType : uint16_t { kHello, kHelloReply, kOpen, kOpenReply, kIo, kClose };

/// Before version 2 a request for I/O ended here.
constexpr std::size_t kShortestIo = 24;
constexpr std::uint8_t kFuaBit = 0x1;
constexpr std::uint8_t kWriteCacheBit = 0x2;

template <std::size_t size>
std::array<std::uint8_t, size> blank(MessageType type) {
  std::array<std::uint8_t, size> bytes{};
  put<uint16_t>(bytes, 0, type);
  return bytes;
}

bool is(MessageType type, std::size_t size, rtrs::Bytes bytes) {
  return bytes.size() >= size && get<uint16_t>(bytes, 0) == type;
}

std::vector<std::uint8_t> extended(rtrs::Bytes message, const std::optional<Extension>& extension) {
  std::vector<std::uint8_t> bytes(message.size() + (extension ? Extension::kSize : 0));
  std::ranges::copy(message, bytes.begin());
  if (!extension) return bytes;
  const auto tail = std::span{bytes}.subspan(message.size());
  put<uint64_t>(tail, 0, extension->nonce);
  put<uint64_t>(tail, 8, extension->version.file);
  put<uint64_t>(tail, 16, extension->version.generation);
  put<uint64_t>(tail, 24, extension->version.flush_count << 8);
  tail[24] = extension->version.is_shared ? 1 : 0;
  return bytes;
}

std::optional<Extension> decode_extension(rtrs::Bytes tail) {
  if (tail.size() < Extension::kSize) return std::nullopt;
  return Extension{get<uint64_t>(tail, 0),
                   {get<uint64_t>(tail, 8), get<uint64_t>(tail, 16), (tail[24] & 1) != 0,
                    get<uint64_t>(tail, 24) >> 8}};
}

}  // namespace

std::array<std::uint8_t, 36> encode(const Hello& hello) {
  auto bytes = blank<36>(kHello);
  bytes[4] = hello.version;
  return bytes;
}

std::vector<std::uint8_t> encode(const Open& open) {
  auto bytes = blank<264>(kOpen);
  bytes[4] = static_cast<std::uint8_t>(open.mode);
  rtrs::put_text(std::span{bytes}.subspan(6, kMaxDiskName + 1), open.name);
  return extended(bytes, open.extension);
}

std::array<std::uint8_t, 32> encode(const Io& io) {
  auto bytes = blank<32>(kIo);
  put<uint32_t>(bytes, 4, io.disk);
  put<uint64_t>(bytes, 8, io.sector);
  put<uint32_t>(bytes, 16, static_cast<uint32_t>(io.operation) | io.flags);
  put<uint32_t>(bytes, 20, io.length);
  return bytes;
}

std::array<std::uint8_t, 8> encode(const Close& close) {
  auto bytes = blank<8>(kClose);
  put<uint32_t>(bytes, 4, close.disk);
  return bytes;
}

std::optional<Message> decode_message(rtrs::Bytes bytes) {
  if (is(kIo, kShortestIo, bytes)) {
    return Io{.disk = get<uint32_t>(bytes, 4),
              .sector = get<uint64_t>(bytes, 8),
              .operation = static_cast<Operation>(bytes[16]),
              .flags = get<uint32_t>(bytes, 16) & ~0xffU,
              .length = get<uint32_t>(bytes, 20)};
  }
  if (is(kHello, 36, bytes)) return Hello{bytes[4]};
  if (is(kClose, 8, bytes)) return Close{get<uint32_t>(bytes, 4)};
  if (!is(kOpen, 264, bytes)) return std::nullopt;

  const auto mode = static_cast<AccessMode>(bytes[4]);
  const auto name = rtrs::get_text(bytes.subspan(6, kMaxDiskName + 1));
  if (!name || mode > AccessMode::kMigration) return std::nullopt;
  return Open{mode, *name, decode_extension(bytes.subspan(264))};
}

std::array<std::uint8_t, HelloReply::kSize> encode(const HelloReply& reply) {
  auto bytes = blank<HelloReply::kSize>(kHelloReply);
  bytes[4] = reply.version;
  return bytes;
}

std::optional<HelloReply> decode_hello_reply(rtrs::Bytes bytes) {
  if (!is(kHelloReply, HelloReply::kSize, bytes)) return std::nullopt;
  return HelloReply{bytes[4]};
}

std::vector<std::uint8_t> encode(const OpenReply& reply) {
  auto bytes = blank<OpenReply::kSize>(kOpenReply);
  put<uint32_t>(bytes, 4, reply.disk);
  put<uint64_t>(bytes, 8, reply.sectors);
  put<uint32_t>(bytes, 16, reply.max_io_sectors);
  put<uint32_t>(bytes, 20, reply.max_write_zeroes_sectors);
  put<uint32_t>(bytes, 24, reply.max_discard_sectors);
  put<uint32_t>(bytes, 28, reply.discard_granularity);
  put<uint16_t>(bytes, 36, reply.physical_block_size);
  put<uint16_t>(bytes, 38, reply.logical_block_size);
  put<uint16_t>(bytes, 40, reply.max_segments);
  bytes[45] = (reply.supports_fua ? kFuaBit : 0) | (reply.has_write_cache ? kWriteCacheBit : 0);
  return extended(bytes, reply.extension);
}

std::optional<OpenReply> decode_open_reply(rtrs::Bytes bytes) {
  if (!is(kOpenReply, OpenReply::kSize, bytes)) return std::nullopt;
  const OpenReply reply{.disk = get<uint32_t>(bytes, 4),
                        .sectors = get<uint64_t>(bytes, 8),
                        .max_io_sectors = get<uint32_t>(bytes, 16),
                        .max_write_zeroes_sectors = get<uint32_t>(bytes, 20),
                        .max_discard_sectors = get<uint32_t>(bytes, 24),
                        .discard_granularity = get<uint32_t>(bytes, 28),
                        .physical_block_size = get<uint16_t>(bytes, 36),
                        .logical_block_size = get<uint16_t>(bytes, 38),
                        .max_segments = get<uint16_t>(bytes, 40),
                        .supports_fua = (bytes[45] & kFuaBit) != 0,
                        .has_write_cache = (bytes[45] & kWriteCacheBit) != 0,
                        .extension = decode_extension(bytes.subspan(OpenReply::kSize))};
  if (!std::has_single_bit(reply.logical_block_size) || reply.logical_block_size < kSectorSize ||
      reply.sectors > INT64_MAX / kSectorSize) {
    return std::nullopt;
  }
  return reply;
}

}  // namespace softhca::block
