// The messages of RTRS and RNBD: every decoder, and a disk server that carries out what it reads.
#include <filesystem>
#include <fstream>

#include "block/session_handler.hpp"
#include "rtrs/messages.hpp"
#include "support/rtrs_capture.hpp"
#include "target.hpp"

/// Waiting for a real disk would take nearly all of the time.
extern "C" int fdatasync(int /*file*/) { return 0; }
extern "C" int fsync(int /*file*/) { return 0; }

namespace softhca::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDiskSize = std::size_t{64} * 1024;

/// An exported folder, and beside it a file that no name may reach.
struct DiskTree {
  DiskTree() {
    std::string name = fs::temp_directory_path() / "softhca-fuzz-XXXXXX";
    FUZZ_CHECK(mkdtemp(name.data()) != nullptr);
    top = name;
    fs::create_directories(top / "disks/folder");
    std::ofstream{top / "secret"} << std::string(2 * kDiskSize, 's');
    std::ofstream{top / "disks/disk"} << std::string(kDiskSize, 'd');
    fs::create_symlink("../secret", top / "disks/out");
    fs::create_symlink("../disk", top / "disks/folder/in");
  }
  ~DiskTree() { fs::remove_all(top); }

  fs::path top;
};

enum class StorageStep : std::uint8_t { kDecode, kRequest, kCount };

void decode_rtrs(Bytes message, const rtrs::Geometry& geometry, rtrs::Immediate immediate) {
  if (const auto request = rtrs::decode_connect_request(message)) {
    FUZZ_CHECK(request->connection < request->connection_count);
    FUZZ_CHECK(rtrs::decode_connect_request(encode(*request)).value().path == request->path);
  }
  if (const auto reply = rtrs::decode_connect_reply(message)) FUZZ_CHECK(reply->error >= 0);
  if (const auto name = rtrs::decode_info_request(message)) {
    FUZZ_CHECK(rtrs::decode_info_request(rtrs::encode_info_request(*name)) == name);
  }
  (void)rtrs::decode_key_renewal(message);
  if (!geometry.is_usable()) return;

  if (const auto chunks = rtrs::decode_info_response(message, geometry)) {
    FUZZ_CHECK(chunks->size() == geometry.queue_depth);
    FUZZ_CHECK(chunks->back().length == geometry.chunk_size());
  }
  const std::uint32_t offset = immediate.request_place(geometry.queue_depth).offset;
  if (const auto header = rtrs::decode_request_header(message, offset)) {
    std::array<std::uint8_t, rtrs::RequestHeader::kMaxSize> bytes{};
    FUZZ_CHECK(header->message_size <= offset && offset + encode(*header, bytes) <= message.size());
    FUZZ_CHECK(!header->reply_buffer || header->reply_buffer->length <= message.size());
  }
}

void decode_everything(Input& input) {
  const auto geometry = input.take<rtrs::Geometry>();
  const rtrs::Immediate immediate{input.take<std::uint32_t>()};
  const Buffer message = input.block();
  decode_rtrs(message, geometry, immediate);
  (void)block::decode_hello_reply(message);
  if (const auto reply = block::decode_open_reply(message)) {
    FUZZ_CHECK(block::decode_open_reply(encode(*reply)).value().sectors == reply->sectors);
  }
}

void run_rtrs_messages(Input& input) {
  static const DiskTree kTree;
  block::Exports exports{kTree.top / "disks", false};
  std::array sessions{block::SessionHandler{exports, "first", check_error_message},
                      block::SessionHandler{exports, "second", check_error_message}};
  while (!input.empty()) {
    if (input.choose<StorageStep>() == StorageStep::kDecode) {
      decode_everything(input);
      continue;
    }
    block::SessionHandler& session = input.pick(sessions);
    const auto direction = input.flag() ? rtrs::Direction::kRead : rtrs::Direction::kWrite;
    Buffer data(input.take<std::uint16_t>());
    FUZZ_CHECK(session.handle({direction, input.block(), data, [] {}}) >= 0);
    for (const block::Exports::Use& use : exports.uses()) FUZZ_CHECK(use.size <= kDiskSize);
  }
  FUZZ_CHECK(fs::file_size(kTree.top / "disks/disk") == kDiskSize);
}

Seed disk_session(const std::string& name) {
  using enum block::Operation;
  Seed seed;
  const auto request = [&](bool reads, std::uint16_t data_size, const auto& message) {
    seed.bytes(StorageStep::kRequest, 0, reads).put(data_size).block(encode(message));
  };
  request(true, block::HelloReply::kSize, block::Hello{});
  request(true, block::OpenReply::kSize + block::Extension::kSize,
          block::Open{block::AccessMode::kReadWrite, name, block::Extension{}});
  for (const auto operation : {kRead, kWrite, kFlush, kDiscard, kSecureErase, kWriteZeroes}) {
    request(operation == kRead, operation <= kWrite ? 1024 : 0,
            block::Io{0, 126, operation, block::Io::kFua, 1024});
  }
  request(false, 0, block::Close{});
  return seed;
}

Seeds rtrs_message_seeds() {
  constexpr std::size_t kMessagesToTake = 16;
  Seeds seeds{disk_session("disk"), disk_session("folder/in"), disk_session("out")};
  const testing::RtrsCapture capture = testing::read_rtrs_capture("rnbd");
  const rtrs::Geometry geometry = rtrs::decode_connect_reply(capture.connect_reply)->geometry;
  const auto add = [&](Bytes message, std::uint32_t immediate) {
    seeds.emplace_back()
        .bytes(StorageStep::kDecode)
        .put(geometry.queue_depth, std::uint16_t{0}, geometry.max_data_size,
             geometry.max_header_size, immediate)
        .block(message);
  };
  add(capture.connect_request, 0);
  add(capture.connect_reply, 0);
  for (const auto& message : std::span{capture.messages}.first(kMessagesToTake)) {
    add(message.payload, message.immediate.value_or(0));
  }
  return seeds;
}

}  // namespace

Target rtrs_messages() { return {"rtrs_messages", run_rtrs_messages, rtrs_message_seeds}; }

}  // namespace softhca::fuzz
