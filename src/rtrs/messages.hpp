// The wire format of RTRS, version 2.0. Decoders return nothing for a malformed message.
#pragma once

#include <array>
#include <vector>

#include "rtrs/fields.hpp"
#include "softhca/rtrs/common.hpp"

namespace softhca::rtrs {

inline constexpr std::size_t kMaxPaths = 128;
inline constexpr std::size_t kMaxConnections = 4096;
inline constexpr std::size_t kMaxSessionName = 254;

using Uuid = std::array<std::uint8_t, 16>;
using PrivateData = std::array<std::uint8_t, 56>;

struct ConnectRequest {
  std::uint16_t connection = 0;
  std::uint16_t connection_count = 0;
  /// Counts the path's attempts to connect, and wraps.
  std::uint16_t attempt = 0;
  Uuid path{};
  Uuid session{};
  bool may_create_session = false;
};

PrivateData encode(const ConnectRequest& request);
std::optional<ConnectRequest> decode_connect_request(Bytes bytes);

/// The server's chunks: the buffers that requests are written into.
struct Geometry {
  std::uint16_t queue_depth = 0;
  std::uint32_t max_data_size = 0;
  std::uint32_t max_header_size = 0;

  constexpr std::uint64_t chunk_size() const {
    return std::uint64_t{max_data_size} + max_header_size;
  }
  /// Whether every chunk can hold a request, and an immediate can name its every byte.
  bool is_usable() const;
};

/// Travels with an accept or a reject.
struct ConnectReply {
  /// 0 or a positive errno.
  int error = 0;
  Geometry geometry;
  /// Each response then brings the chunk's next key.
  bool renews_keys = false;
};

PrivateData encode(const ConnectReply& reply);
std::optional<ConnectReply> decode_connect_reply(Bytes bytes);

/// Memory that the peer may write to.
struct RemoteBuffer {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t length = 0;

  bool operator==(const RemoteBuffer&) const = default;
};

using InfoRequest = std::array<std::uint8_t, 272>;

bool is_session_name(std::string_view name);
InfoRequest encode_info_request(std::string_view session_name);
/// Returns the name of the session.
std::optional<std::string> decode_info_request(Bytes bytes);

constexpr std::size_t info_response_size(std::size_t descriptors) { return 8 + 16 * descriptors; }
std::vector<std::uint8_t> encode_info_response(std::span<const RemoteBuffer> regions);
/// Cuts the regions into chunks, and returns one descriptor for each.
std::optional<std::vector<RemoteBuffer>> decode_info_response(Bytes bytes,
                                                              const Geometry& geometry);

/// The 32 bits of immediate data that end every message after the info exchange.
class Immediate {
 public:
  enum class Type : std::uint8_t {
    kRequest = 0,
    kResponse = 1,
    kResponseAfterInvalidate = 2,
    kHeartbeat = 8,
    kHeartbeatAnswer = 9,
  };
  /// Where a request's header is.
  struct Place {
    std::uint32_t chunk;
    std::uint32_t offset;
  };

  explicit Immediate(std::uint32_t value) : value_{value} {}
  explicit Immediate(Type type, std::uint32_t payload = 0)
      : value_{static_cast<std::uint32_t>(type) << kPayloadBits | payload} {}
  static Immediate request(Place place, std::uint16_t queue_depth);
  /// An `error` that the field cannot hold becomes EIO.
  static Immediate response(std::uint32_t chunk, int error, bool after_invalidate);

  std::uint32_t value() const { return value_; }
  Type type() const { return static_cast<Type>(value_ >> kPayloadBits); }
  Place request_place(std::uint16_t queue_depth) const;
  std::uint32_t response_chunk() const { return value_ & ((1U << kResponseChunkBits) - 1); }
  int response_error() const { return static_cast<int>(value_ >> kResponseChunkBits & kMaxError); }

  /// The bits that a request has for the offset, once the chunk's number has had its share.
  static unsigned offset_bits(std::uint16_t queue_depth);

 private:
  static constexpr unsigned kPayloadBits = 28;
  static constexpr unsigned kResponseChunkBits = 19;
  static constexpr int kMaxError = 0x1ff;

  std::uint32_t value_;
};

/// Ends a request. In its chunk the data comes first, then the user's message, then this.
struct RequestHeader {
  static constexpr std::size_t kMaxSize = 24;

  Direction direction = Direction::kWrite;
  std::uint16_t message_size = 0;
  /// Where the data of a read goes.
  std::optional<RemoteBuffer> reply_buffer;
  bool invalidate_reply_key = false;
};

/// Returns the size, which is at most kMaxSize.
std::size_t encode(const RequestHeader& header, MutableBytes out);
/// Reads each byte once, as the client can still write to `chunk`. On success the message and the
/// reply buffer are known to fit.
std::optional<RequestHeader> decode_request_header(Bytes chunk, std::size_t offset);

/// The body of a response from a server that renews keys.
struct KeyRenewal {
  static constexpr std::size_t kSize = 8;

  std::uint16_t chunk;
  std::uint32_t key;
};

std::optional<KeyRenewal> decode_key_renewal(Bytes bytes);

}  // namespace softhca::rtrs
