#include "block/session_handler.hpp"

#include <filesystem>
#include <fstream>
#include <thread>

#include <gtest/gtest.h>

namespace {

/// Stands in for the disk's cache.
struct {
  int calls = 0;
  int next_error = 0;
} syncs;

}  // namespace

extern "C" int fdatasync(int /*file*/) {
  ++syncs.calls;
  errno = std::exchange(syncs.next_error, 0);
  return errno == 0 ? 0 : -1;
}

namespace softhca::block {
namespace {

namespace fs = std::filesystem;
using rtrs::Direction;
using Data = std::vector<std::uint8_t>;

constexpr std::uint32_t kDiskSize = 1 << 20;

int call(SessionHandler& session, Direction direction, rtrs::Bytes message,
         rtrs::MutableBytes data = {}) {
  return session.handle({direction, message, data, [] {}});
}

int open_error(SessionHandler& session, const std::string& name,
               AccessMode mode = AccessMode::kReadOnly) {
  Data reply(OpenReply::kSize + Extension::kSize);
  return call(session, Direction::kRead, encode(Open{mode, name, Extension{}}), reply);
}

class Exported : public ::testing::Test {
 protected:
  static fs::path make_tree() {
    std::string name = fs::temp_directory_path() / "softhca-exports-XXXXXX";
    fs::path top = mkdtemp(name.data());
    fs::create_directories(top / "disks/folder");
    std::ofstream{top / "secret"} << std::string(512, 's');
    std::ofstream{top / "disks/disk"} << std::string(kDiskSize + 100, 'd');
    return top;
  }
  ~Exported() override { fs::remove_all(top); }

  /// Sends `io` to the first disk that `session` has opened, as a well-behaved client would.
  int perform(const Io& io, Data data = {}) {
    const bool reads = io.operation == Operation::kRead || io.operation == Operation::kFlush;
    return call(session, reads ? Direction::kRead : Direction::kWrite, encode(io), data);
  }
  int write(std::uint64_t sector, char fill, std::uint32_t flags = 0) {
    return perform({0, sector, Operation::kWrite, flags, 512}, Data(512, fill));
  }
  std::string content() const {
    std::ostringstream text;
    text << std::ifstream{disks / "disk"}.rdbuf();
    return text.str();
  }

  /// Another program's write. Its time is set, since the clock of files may be coarse.
  void write_from_outside() const {
    const auto before = fs::last_write_time(disks / "disk");
    std::fstream{disks / "disk"} << 'o';
    fs::last_write_time(disks / "disk", before + std::chrono::minutes{1});
  }

  fs::path top = make_tree();
  fs::path disks = top / "disks";
  Exports exports{disks, false};
  SessionHandler session{exports, "first", {}};
  SessionHandler second{exports, "second", {}};
  SessionHandler third{exports, "third", {}};
};

TEST_F(Exported, NoNameLeavesTheDirectory) {
  fs::create_symlink("../secret", disks / "relative");
  fs::create_symlink(top / "secret", disks / "absolute");
  fs::create_symlink(top, disks / "folder/up");
  EXPECT_EQ(open_error(session, "../secret"), EINVAL);
  EXPECT_EQ(open_error(session, "folder/../../secret"), EINVAL);
  EXPECT_EQ(open_error(session, top / "secret"), ENOENT);
  EXPECT_EQ(open_error(session, "relative"), EACCES);
  EXPECT_EQ(open_error(session, "absolute"), EACCES);
  EXPECT_EQ(open_error(session, "folder/up/secret"), EACCES);
  EXPECT_TRUE(exports.uses().empty());
}

TEST_F(Exported, NamesThatStayInsideWork) {
  fs::create_symlink("../disk", disks / "folder/latest..img");
  EXPECT_EQ(open_error(session, "folder/latest..img"), 0);
  EXPECT_EQ(open_error(session, "/disk"), 0);
}

TEST_F(Exported, ASessionMayOpenSoManyDisks) {
  for (int number = 1; number <= 257; ++number) {
    const std::string name = std::to_string(number);
    fs::create_hard_link(disks / "disk", disks / name);
    ASSERT_EQ(open_error(session, name), number <= 256 ? 0 : EMFILE);
  }
  EXPECT_EQ(open_error(second, "257"), 0);
}

TEST_F(Exported, OnlyFilesAndBlockDevicesAreDisks) {
  ASSERT_EQ(mkfifo((disks / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(open_error(session, "pipe"), ENOTBLK);
  EXPECT_EQ(open_error(session, "folder"), EISDIR);
  EXPECT_EQ(open_error(session, ""), EISDIR);
  EXPECT_EQ(open_error(session, "absent", AccessMode::kReadWrite), ENOENT);
}

TEST_F(Exported, WritersAreCountedByFileAndNotByName) {
  fs::create_hard_link(disks / "disk", disks / "alias");
  EXPECT_EQ(open_error(session, "disk", AccessMode::kReadWrite), 0);
  EXPECT_EQ(open_error(session, "disk", AccessMode::kReadWrite), 0) << "the same one again";
  EXPECT_EQ(open_error(second, "alias", AccessMode::kReadWrite), EPERM);
  EXPECT_EQ(open_error(second, "alias", AccessMode::kMigration), 0);
  EXPECT_EQ(open_error(third, "disk", AccessMode::kMigration), EPERM);
  EXPECT_EQ(open_error(third, "alias", AccessMode::kReadOnly), 0);
  EXPECT_EQ(call(session, Direction::kWrite, encode(Close{0})), 0);
  EXPECT_EQ(open_error(third, "disk", AccessMode::kMigration), 0);
  EXPECT_EQ(write(0, 'x'), ENOTCONN);
}

TEST_F(Exported, ReadOnlyIsEnforced) {
  ASSERT_EQ(open_error(session, "disk", AccessMode::kReadOnly), 0);
  EXPECT_EQ(write(0, 'x'), EROFS);
  EXPECT_EQ(perform({0, 0, Operation::kDiscard, 0, 4096}), EROFS);
  EXPECT_EQ(perform({0, 0, Operation::kWriteZeroes, 0, 4096}), EROFS);
  EXPECT_EQ(content(), std::string(kDiskSize + 100, 'd'));

  Exports locked{disks, true};
  SessionHandler visitor{locked, "visitor", {}};
  EXPECT_EQ(open_error(visitor, "disk", AccessMode::kMigration), EROFS);
}

TEST_F(Exported, RequestsChangeExactlyTheirSectors) {
  ASSERT_EQ(open_error(session, "disk", AccessMode::kReadWrite), 0);
  EXPECT_EQ(write(2047, 'w'), 0);
  EXPECT_EQ(perform({0, 3, Operation::kWriteZeroes, 0, 10 * 512}), 0);
  EXPECT_EQ(perform({0, 100, Operation::kWriteZeroes, Io::kNoUnmap, 512}), 0);
  std::string expected(kDiskSize + 100, 'd');
  expected.replace(kDiskSize - 512, 512, 512, 'w').replace(1536, 5120, 5120, '\0');
  EXPECT_TRUE(content() == expected.replace(51200, 512, 512, '\0'));

  Data data(1024);
  EXPECT_EQ(call(session, Direction::kRead, encode(Io{0, 2046, Operation::kRead, 0, 1024}), data),
            0);
  EXPECT_EQ(std::string(data.begin(), data.end()), expected.substr(kDiskSize - 1024, 1024));
}

TEST_F(Exported, RequestsOutsideTheDiskOrAtOddsWithTheirDataChangeNothing) {
  ASSERT_EQ(open_error(session, "disk", AccessMode::kReadWrite), 0);
  EXPECT_EQ(write(2048, 'x'), EINVAL);
  EXPECT_EQ(write(1ULL << 55, 'x'), EINVAL) << "its offset wraps to 0";
  EXPECT_EQ(perform({0, 2047, Operation::kWriteZeroes, 0, 1024}), EINVAL);
  EXPECT_EQ(perform({0, 0, Operation::kWrite, 0, 1024}, Data(512)), EINVAL);
  EXPECT_EQ(perform({0, 0, Operation::kSecureErase, 0, 512}), EOPNOTSUPP);
  EXPECT_EQ(perform({0, 0, static_cast<Operation>(6), 0, 512}), EOPNOTSUPP);
  Data data(512);
  EXPECT_EQ(call(session, Direction::kRead, encode(Io{0, 0, Operation::kWrite, 0, 512}), data),
            EINVAL);
  EXPECT_EQ(call(session, Direction::kRead, encode(Hello{}), std::span{data}.first(35)), EINVAL);
  EXPECT_EQ(content(), std::string(kDiskSize + 100, 'd'));
}

TEST_F(Exported, AReadFailsIfTheFileHasShrunk) {
  ASSERT_EQ(open_error(session, "disk"), 0);
  fs::resize_file(disks / "disk", 700);
  EXPECT_EQ(perform({0, 1, Operation::kRead, 0, 512}, Data(512)), EIO);
}

TEST_F(Exported, EveryChangeByAClientThatWouldNotSendItAgainIsDurableAtOnce) {
  Data reply(OpenReply::kSize);
  ASSERT_EQ(call(session, Direction::kRead, encode(Open{AccessMode::kReadWrite, "disk"}), reply),
            0);
  syncs.calls = 0;
  EXPECT_EQ(write(0, 'x'), 0);
  EXPECT_EQ(perform({0, 0, Operation::kWriteZeroes, 0, 512}), 0);
  EXPECT_EQ(syncs.calls, 2);
}

TEST_F(Exported, FlushAndFuaSynchroniseBeforeTheyAnswerAndAFailureIsNotForgotten) {
  ASSERT_EQ(open_error(session, "disk", AccessMode::kReadWrite), 0);
  syncs.calls = 0;
  EXPECT_EQ(write(0, 'x'), 0);
  EXPECT_EQ(syncs.calls, 0);
  EXPECT_EQ(write(0, 'x', Io::kFua), 0);
  EXPECT_EQ(perform({0, 0, Operation::kWriteZeroes, Io::kFua, 512}), 0);
  EXPECT_EQ(perform({.operation = Operation::kFlush}), 0);
  EXPECT_EQ(syncs.calls, 3);

  syncs.next_error = ENOSPC;
  EXPECT_EQ(write(0, 'x', Io::kFua), ENOSPC);
  EXPECT_EQ(perform({.operation = Operation::kFlush}), ENOSPC);
}

TEST_F(Exported, EveryRequestFailsForGoodOnceTheNameLeadsElsewhere) {
  fs::create_symlink("disk", disks / "link");
  ASSERT_EQ(open_error(session, "link", AccessMode::kReadWrite), 0);
  fs::copy_file(disks / "disk", disks / "copy");
  fs::remove(disks / "link");
  fs::create_symlink("copy", disks / "link");
  EXPECT_EQ(write(0, 'x'), ESTALE);
  fs::remove(disks / "link");
  fs::create_symlink("disk", disks / "link");
  EXPECT_EQ(perform({0, 0, Operation::kRead, 0, 512}, Data(512)), ESTALE);
  EXPECT_EQ(perform({.operation = Operation::kFlush}), ESTALE);
  EXPECT_EQ(content(), std::string(kDiskSize + 100, 'd'));
}

/// The first session is a writer whose file has a record of writers.
class Recorded : public Exported {
 protected:
  void SetUp() override {
    ASSERT_EQ(reopen(), 0);
    if (version.generation == 0) GTEST_SKIP() << "there are no extended attributes";
  }
  int reopen() {
    Data reply(OpenReply::kSize + Extension::kSize);
    const Open open{AccessMode::kReadWrite, "disk", Extension{1, version}};
    const int error = call(session, Direction::kRead, encode(open), reply);
    if (error == 0) version = decode_open_reply(reply).value_or(OpenReply{}).version();
    return error;
  }
  /// Writes, zeroes and reads from several threads, and counts the requests that fail.
  static int failures_under_load(const std::vector<SessionHandler*>& sessions) {
    std::atomic<int> failures = 0;
    std::vector<std::jthread> threads;
    threads.reserve(sessions.size());
    for (SessionHandler* const each : sessions) {
      threads.emplace_back([&failures, each] {
        for (std::uint64_t sector = 0; sector < 500; ++sector) {
          Data data(512);
          const auto io = [&](Operation operation) {
            return encode(Io{0, sector, operation, 0, 512});
          };
          failures += call(*each, Direction::kWrite, io(Operation::kWrite), data) != 0 ? 1 : 0;
          failures += call(*each, Direction::kRead, io(Operation::kRead), data) != 0 ? 1 : 0;
          failures += call(*each, Direction::kWrite, io(Operation::kWriteZeroes)) != 0 ? 1 : 0;
        }
      });
    }
    threads.clear();
    return failures;
  }

  DiskVersion version;
};

TEST_F(Recorded, NoChangeHidesAnotherProgramsWriteEvenFromAReturningWriter) {
  ASSERT_EQ(write(1, 'x'), 0);
  write_from_outside();
  EXPECT_EQ(write(0, 'x'), kOtherWriterError);
  EXPECT_EQ(perform({.operation = Operation::kFlush}), kOtherWriterError);
  EXPECT_EQ(content()[0], 'o');
  ASSERT_EQ(call(session, Direction::kWrite, encode(Close{0})), 0);
  EXPECT_EQ(reopen(), ESTALE);
}

TEST_F(Recorded, ConcurrentChangesAndThoseOfAMigrationAreNotAnotherPrograms) {
  EXPECT_EQ(failures_under_load({&session, &session, &session, &session}), 0);
  ASSERT_EQ(open_error(second, "disk", AccessMode::kMigration), 0);
  EXPECT_EQ(failures_under_load({&session, &second, &session, &second}), 0);
  EXPECT_EQ(failures_under_load({&second}), 0);
  ASSERT_EQ(call(second, Direction::kWrite, encode(Close{0})), 0);
  EXPECT_EQ(write(0, 'x'), 0);
  write_from_outside();
  EXPECT_EQ(write(0, 'x'), kOtherWriterError);
}

TEST_F(Recorded, AFlushWithRoomForAReplyAdvancesTheCount) {
  EXPECT_EQ(version.flush_count, 1U);
  Data reply(kFlushReplySize);
  const auto flush = encode(Io{.operation = Operation::kFlush});
  ASSERT_EQ(call(session, Direction::kRead, flush, reply), 0);
  EXPECT_EQ(rtrs::get<std::uint64_t>(reply, 0), 2U);
  EXPECT_EQ(call(session, Direction::kRead, flush, std::span{reply}.first(7)), EINVAL);
  ASSERT_EQ(reopen(), 0);
  EXPECT_EQ(version.flush_count, 2U) << "while the disk is still open";
  ASSERT_EQ(call(session, Direction::kWrite, encode(Close{0})), 0);
  ASSERT_EQ(reopen(), 0);
  EXPECT_EQ(version.flush_count, 2U);
}

}  // namespace
}  // namespace softhca::block
