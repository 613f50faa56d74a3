// The wire format of RNBD, version 2. Each request is the message of an RTRS request; a reply is
// the data of a read. Decoders return nothing for a malformed message.
#pragma once

#include <array>
#include <cerrno>
#include <variant>
#include <vector>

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

inline constexpr std::string_view kAccessModeNames[] = {"ro", "rw", "migration"};
inline std::string_view name_of(AccessMode mode) {
  return kAccessModeNames[static_cast<int>(mode)];
}

struct Hello {
  std::uint8_t version = kProtocolVersion;
};

/// What tells a disk from its replacement, and one writer's turn from the next. 0: not known.
struct DiskVersion {
  std::uint64_t file = 0;
  /// A writer that opens the disk while it has no other starts a new generation.
  std::uint64_t generation = 0;
  /// The generation has had a second writer, for a migration.
  bool is_shared = false;
  /// Starts at 1 with the generation and has 56 bits. A restored backup brings back a lower count.
  std::uint64_t flush_count = 0;
};

/// A flush may leave this much room for a reply, if the disk has a flush count. It then advances
/// the count, and is told it.
inline constexpr std::size_t kFlushReplySize = 8;

/// The errno of a request that finds that another program has modified the open file.
inline constexpr int kOtherWriterError = ETXTBSY;

/// Our addition after the end of Open and of its reply. Linux's client sends none, and its server
/// does not look there. A client that adds it also sends its unflushed writes again when it must.
struct Extension {
  static constexpr std::size_t kSize = 32;

  /// The reply repeats it. In that place, a reply of Linux holds whatever the chunk held before.
  std::uint64_t nonce = 0;
  /// In a request, what the client had open before it lost its session.
  DiskVersion version;
};

struct Open {
  AccessMode mode = AccessMode::kReadOnly;
  std::string name;
  std::optional<Extension> extension;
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
std::vector<std::uint8_t> encode(const Open& open);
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
  /// Without it, Linux's client sends no flushes.
  bool has_write_cache = false;
  std::optional<Extension> extension;

  /// In bytes, to the last whole block.
  std::uint64_t size() const {
    return sectors * kSectorSize / logical_block_size * logical_block_size;
  }
  DiskVersion version() const { return extension ? extension->version : DiskVersion{}; }
};

std::array<std::uint8_t, HelloReply::kSize> encode(const HelloReply& reply);
std::vector<std::uint8_t> encode(const OpenReply& reply);
std::optional<HelloReply> decode_hello_reply(rtrs::Bytes bytes);
std::optional<OpenReply> decode_open_reply(rtrs::Bytes bytes);

}  // namespace softhca::block
