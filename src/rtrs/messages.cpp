#include "rtrs/messages.hpp"

#include <bit>
#include <cerrno>
#include <cstdlib>

namespace softhca::rtrs {
namespace {

using std::uint16_t, std::uint32_t, std::uint64_t;

constexpr uint16_t kMagic = 0x1bbd;
constexpr uint16_t kVersion = 0x0200;
constexpr uint32_t kRenewsKeysFlag = 0x2;
constexpr uint16_t kInvalidateFlag = 0x1;
constexpr std::size_t kDescriptorSize = 16;

enum MessageType : uint16_t { kInfoRequest, kInfoResponse, kWriteRequest, kReadRequest, kNewKey };

void put_signature(MutableBytes bytes, std::size_t offset) {
  put<uint16_t>(bytes, offset, kMagic);
  put<uint16_t>(bytes, offset + 2, kVersion);
}

bool has_signature(Bytes bytes, std::size_t offset) {
  return get<uint16_t>(bytes, offset) == kMagic &&
         get<uint16_t>(bytes, offset + 2) >> 8 == kVersion >> 8;
}

void put_descriptor(MutableBytes bytes, std::size_t offset, const RemoteBuffer& descriptor) {
  put<uint64_t>(bytes, offset, descriptor.address);
  put<uint32_t>(bytes, offset + 8, descriptor.key);
  put<uint32_t>(bytes, offset + 12, descriptor.length);
}

RemoteBuffer get_descriptor(Bytes bytes, std::size_t offset) {
  return {get<uint64_t>(bytes, offset), get<uint32_t>(bytes, offset + 8),
          get<uint32_t>(bytes, offset + 12)};
}

}  // namespace

PrivateData encode(const ConnectRequest& request) {
  PrivateData bytes{};
  put_signature(bytes, 2);
  put<uint16_t>(bytes, 6, request.connection);
  put<uint16_t>(bytes, 8, request.connection_count);
  put<uint16_t>(bytes, 10, request.attempt);
  std::ranges::copy(request.path, &bytes[12]);
  std::ranges::copy(request.session, &bytes[28]);
  bytes[44] = request.may_create_session ? 1 : 0;
  return bytes;
}

std::optional<ConnectRequest> decode_connect_request(Bytes bytes) {
  if (bytes.size() < sizeof(PrivateData) || !has_signature(bytes, 2)) return std::nullopt;
  ConnectRequest request{.connection = get<uint16_t>(bytes, 6),
                         .connection_count = get<uint16_t>(bytes, 8),
                         .attempt = get<uint16_t>(bytes, 10),
                         .may_create_session = (bytes[44] & 1) != 0};
  std::ranges::copy(bytes.subspan(12, sizeof(Uuid)), request.path.begin());
  std::ranges::copy(bytes.subspan(28, sizeof(Uuid)), request.session.begin());
  if (request.connection_count > kMaxConnections ||
      request.connection >= request.connection_count) {
    return std::nullopt;
  }
  return request;
}

bool Geometry::is_usable() const {
  return queue_depth > 0 && max_data_size > 0 && max_header_size > RequestHeader::kMaxSize &&
         chunk_size() <= uint64_t{1} << Immediate::offset_bits(queue_depth);
}

PrivateData encode(const ConnectReply& reply) {
  PrivateData bytes{};
  put_signature(bytes, 0);
  put<uint16_t>(bytes, 4, static_cast<uint16_t>(-reply.error));
  put<uint16_t>(bytes, 6, reply.geometry.queue_depth);
  put<uint32_t>(bytes, 8, reply.geometry.max_data_size);
  put<uint32_t>(bytes, 12, reply.geometry.max_header_size);
  put<uint32_t>(bytes, 16, reply.renews_keys ? kRenewsKeysFlag : 0);
  return bytes;
}

std::optional<ConnectReply> decode_connect_reply(Bytes bytes) {
  if (bytes.size() < sizeof(PrivateData) || !has_signature(bytes, 0)) return std::nullopt;
  return ConnectReply{
      .error = std::abs(static_cast<std::int16_t>(get<uint16_t>(bytes, 4))),
      .geometry = {get<uint16_t>(bytes, 6), get<uint32_t>(bytes, 8), get<uint32_t>(bytes, 12)},
      .renews_keys = (get<uint32_t>(bytes, 16) & kRenewsKeysFlag) != 0};
}

bool is_session_name(std::string_view name) {
  constexpr std::string_view kForbidden{"/.\0", 3};
  return !name.empty() && name.size() <= kMaxSessionName &&
         name.find_first_of(kForbidden) == std::string_view::npos;
}

InfoRequest encode_info_request(std::string_view session_name) {
  InfoRequest bytes{};
  put<uint16_t>(bytes, 0, kInfoRequest);
  put_text(MutableBytes{bytes}.subspan(2, kMaxSessionName + 1), session_name);
  return bytes;
}

std::optional<std::string> decode_info_request(Bytes bytes) {
  if (bytes.size() < sizeof(InfoRequest) || get<uint16_t>(bytes, 0) != kInfoRequest) {
    return std::nullopt;
  }
  auto name = get_text(bytes.subspan(2, kMaxSessionName + 1));
  return name && is_session_name(*name) ? name : std::nullopt;
}

std::vector<std::uint8_t> encode_info_response(std::span<const RemoteBuffer> regions) {
  std::vector<std::uint8_t> bytes(info_response_size(regions.size()));
  put<uint16_t>(bytes, 0, kInfoResponse);
  put<uint16_t>(bytes, 2, static_cast<uint16_t>(regions.size()));
  for (std::size_t i = 0; i < regions.size(); ++i) {
    put_descriptor(bytes, info_response_size(i), regions[i]);
  }
  return bytes;
}

std::optional<std::vector<RemoteBuffer>> decode_info_response(Bytes bytes,
                                                              const Geometry& geometry) {
  if (bytes.size() < info_response_size(0) || get<uint16_t>(bytes, 0) != kInfoResponse) {
    return std::nullopt;
  }
  const std::size_t count = get<uint16_t>(bytes, 2);
  if (bytes.size() < info_response_size(count)) return std::nullopt;

  const auto chunk_size = static_cast<uint32_t>(geometry.chunk_size());
  std::vector<RemoteBuffer> chunks;
  for (std::size_t i = 0; i < count; ++i) {
    const RemoteBuffer region = get_descriptor(bytes, info_response_size(i));
    if (region.length == 0 || region.length % chunk_size != 0 ||
        chunks.size() + region.length / chunk_size > geometry.queue_depth) {
      return std::nullopt;
    }
    for (uint32_t offset = 0; offset < region.length; offset += chunk_size) {
      chunks.push_back({region.address + offset, region.key, chunk_size});
    }
  }
  if (chunks.size() != geometry.queue_depth) return std::nullopt;
  return chunks;
}

unsigned Immediate::offset_bits(uint16_t queue_depth) {
  return kPayloadBits - std::bit_width(queue_depth - 1U);
}

Immediate Immediate::request(Place place, uint16_t queue_depth) {
  return Immediate{Type::kRequest, place.chunk << offset_bits(queue_depth) | place.offset};
}

Immediate Immediate::response(uint32_t chunk, int error, bool after_invalidate) {
  const auto field = static_cast<uint32_t>(error >= 0 && error <= kMaxError ? error : EIO);
  return Immediate{after_invalidate ? Type::kResponseAfterInvalidate : Type::kResponse,
                   field << kResponseChunkBits | chunk};
}

Immediate::Place Immediate::request_place(uint16_t queue_depth) const {
  const unsigned bits = offset_bits(queue_depth);
  return {.chunk = (value_ & ((1U << kPayloadBits) - 1)) >> bits,
          .offset = value_ & ((1U << bits) - 1)};
}

std::size_t encode(const RequestHeader& header, MutableBytes out) {
  const bool is_write = header.direction == Direction::kWrite;
  put<uint16_t>(out, 0, is_write ? kWriteRequest : kReadRequest);
  put<uint16_t>(out, 2, header.message_size);
  if (is_write) return 4;
  put<uint16_t>(out, 4, header.invalidate_reply_key ? kInvalidateFlag : 0);
  put<uint16_t>(out, 6, header.reply_buffer ? 1 : 0);
  if (!header.reply_buffer) return 8;
  put_descriptor(out, 8, *header.reply_buffer);
  return 8 + kDescriptorSize;
}

std::optional<RequestHeader> decode_request_header(Bytes chunk, std::size_t offset) {
  if (offset + 4 > chunk.size()) return std::nullopt;
  std::array<std::uint8_t, RequestHeader::kMaxSize> bytes{};
  const std::size_t size = std::min(bytes.size(), chunk.size() - offset);
  std::ranges::copy(chunk.subspan(offset, size), bytes.begin());

  RequestHeader header{.message_size = get<uint16_t>(bytes, 2)};
  if (header.message_size > offset) return std::nullopt;
  const auto type = get<uint16_t>(bytes, 0);
  if (type == kWriteRequest) return header;

  const auto descriptors = get<uint16_t>(bytes, 6);
  if (type != kReadRequest || descriptors > 1 || size < 8 + descriptors * kDescriptorSize) {
    return std::nullopt;
  }
  header.direction = Direction::kRead;
  if (descriptors == 0) return header;
  header.reply_buffer = get_descriptor(bytes, 8);
  header.invalidate_reply_key = (get<uint16_t>(bytes, 4) & kInvalidateFlag) != 0;
  const uint32_t length = header.reply_buffer->length;
  if (length == 0 || length > chunk.size()) return std::nullopt;
  return header;
}

std::optional<KeyRenewal> decode_key_renewal(Bytes bytes) {
  if (bytes.size() < KeyRenewal::kSize || get<uint16_t>(bytes, 0) != kNewKey) return std::nullopt;
  return KeyRenewal{get<uint16_t>(bytes, 2), get<uint32_t>(bytes, 4)};
}

}  // namespace softhca::rtrs
