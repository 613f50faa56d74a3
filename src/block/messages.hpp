// The wire format of RNBD, version 2. Each request is the message of an RTRS request; a reply is
// the data of a read. Decoders return nothing for a malformed message.
#pragma once

#include <array>
#include <variant>

#include "rtrs/fields.hpp"

namespace softhca::block {

inline constexpr std::uint16_t kDefaultPort = 1234;
inline constexpr std::uint8_t kProtocolVersion = 2;
/// The unit of positions and sizes, whatever the disk's own block size.
inline constexpr std::uint32_t kSectorSize = 512;
inline constexpr std::size_t kMaxDiskName = 254;

enum class AccessMode : std::uint8_t {
  kReadOnly,
  kReadWrite,  ///< Granted if the disk has no other writer.
  kMigration,  ///< Granted if it has at most one.
};

/// "ro", "rw" or "migration".
std::string_view name_of(AccessMode mode);

struct Hello {
  std::uint8_t version = kProtocolVersion;
};

struct Open {
  AccessMode mode = AccessMode::kReadOnly;
  std::string name;
};

enum class Operation : std::uint8_t { kRead, kWrite, kFlush, kDiscard, kSecureErase, kWriteZeroes };

struct Io {
  /// Force unit access: the data is on the medium before the request is answered.
  static constexpr std::uint32_t kFua = 0x200;
  static constexpr std::uint32_t kFlushFirst = 0x400;
  /// Zeroes keep their space.
  static constexpr std::uint32_t kNoUnmap = 0x800;

  std::uint32_t disk = 0;
  std::uint64_t sector = 0;
  Operation operation = Operation::kRead;
  std::uint32_t flags = 0;
  std::uint32_t length = 0;
};

struct Close {
  std::uint32_t disk = 0;
};

using Message = std::variant<Hello, Open, Io, Close>;

std::array<std::uint8_t, 36> encode(const Hello& hello);
std::array<std::uint8_t, 264> encode(const Open& open);
std::array<std::uint8_t, 32> encode(const Io& io);
std::array<std::uint8_t, 8> encode(const Close& close);
std::optional<Message> decode_message(rtrs::Bytes bytes);

struct HelloReply {
  static constexpr std::size_t kSize = 36;

  std::uint8_t version = kProtocolVersion;
};

struct OpenReply {
  static constexpr std::size_t kSize = 56;

  std::uint32_t disk = 0;
  std::uint64_t sectors = 0;
  std::uint32_t max_io_sectors = 0;
  /// 0: the operation is not supported.
  std::uint32_t max_write_zeroes_sectors = 0;
  std::uint32_t max_discard_sectors = 0;
  std::uint32_t discard_granularity = 0;
  std::uint16_t physical_block_size = kSectorSize;
  std::uint16_t logical_block_size = kSectorSize;
  std::uint16_t max_segments = 0;
  bool supports_fua = false;
  /// Without it every write is durable at once, and clients send no flushes.
  bool has_write_cache = false;
};

std::array<std::uint8_t, HelloReply::kSize> encode(const HelloReply& reply);
std::array<std::uint8_t, OpenReply::kSize> encode(const OpenReply& reply);
std::optional<HelloReply> decode_hello_reply(rtrs::Bytes bytes);
std::optional<OpenReply> decode_open_reply(rtrs::Bytes bytes);

}  // namespace softhca::block
