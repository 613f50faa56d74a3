// A mapping of a disk whose server knows nothing of our extension, as Linux's does not.
#include "block/remote_disk.hpp"

#include <random>

#include "fixture.hpp"

namespace softhca::block {
namespace {

using Sectors = std::vector<std::uint8_t>;

constexpr std::size_t kMiB = 1 << 20;

class PlainServer : public rtrs::Rtrs {
 protected:
  /// A device with a volatile cache, which it does not admit to.
  struct Device {
    Sectors cache = Sectors(kMiB, 'a');
    Sectors medium = cache;
    int next_flush_error = 0;
    int open_error = 0;
    int changes = 0;
  };

  void serve() {
    server.emplace(server_options,
                   [this](const std::string&) { return std::make_unique<Session>(*this); });
    server_options.listen = server->addresses();
  }

  void map() {
    serve();
    client_options.paths = {route(0)};
    disk.emplace(MapSettings{.disk = "disk", .transport = client_options},
                 [](const std::string&) {});
  }

  template <typename Event>
  void restart_after(Event event) {
    server.reset();
    event();
    device.changes = 0;
    serve();
  }

  int write(std::uint64_t offset, std::uint8_t fill, std::uint32_t flags = 0) {
    const Sectors data(512, fill);
    return disk->apply({Operation::kWrite, offset, data.size(), flags, data});
  }

  Device seen() {
    const std::lock_guard lock{mutex};
    return device;
  }

  void expect_stop(const std::string& reason) {
    EXPECT_EQ(disk->flush(), ESTALE);
    EXPECT_EQ(write(0, 'z'), ESTALE);
    EXPECT_NE(disk->stop_reason().find(reason), std::string::npos) << disk->stop_reason();
    EXPECT_EQ(seen().changes, 0);
  }

  void TearDown() override {
    disk.reset();
    server.reset();
  }

  Device device;
  std::atomic<int> flushes = 0;
  std::atomic<bool> holds_flushes = false;
  std::optional<RemoteDisk> disk;

 private:
  class Session : public rtrs::Handler {
   public:
    explicit Session(PlainServer& test) : test_{test}, device_{test.device} {}

    int handle(const rtrs::IncomingRequest& request) override {
      const Message message = decode_message(request.message).value();
      const auto* const io = std::get_if<Io>(&message);
      if (io != nullptr && io->operation == Operation::kFlush) {
        ++test_.flushes;
        rtrs::eventually([this] { return !test_.holds_flushes; });
      }
      const std::lock_guard lock{test_.mutex};
      if (io != nullptr) return is_open_ ? execute(*io, request.data) : ENOTCONN;
      std::ranges::fill(request.data, 0x55);  // What the chunk held before.
      if (std::holds_alternative<Hello>(message)) {
        std::ranges::copy(encode(HelloReply{}), request.data.begin());
      } else if (std::holds_alternative<Open>(message)) {
        if (device_.open_error != 0) return device_.open_error;
        is_open_ = true;
        std::ranges::copy(encode(OpenReply{.sectors = device_.cache.size() / kSectorSize}),
                          request.data.begin());
      }
      return 0;
    }

   private:
    int execute(const Io& io, rtrs::MutableBytes data) {
      std::uint8_t* const place = &device_.cache[io.sector * kSectorSize];
      if (io.operation == Operation::kRead) {
        std::copy_n(place, data.size(), data.begin());
      } else if (io.operation == Operation::kWrite) {
        ++device_.changes;
        std::ranges::copy(data, place);
      } else if (device_.next_flush_error != 0) {
        return std::exchange(device_.next_flush_error, 0);
      } else {
        device_.medium = device_.cache;
      }
      return 0;
    }

    PlainServer& test_;
    Device& device_;
    bool is_open_ = false;
  };
};

TEST_F(PlainServer, FlushAndFuaReachTheMediumThoughTheServerClaimsNoCache) {
  map();
  ASSERT_EQ(write(0, 'b'), 0);
  EXPECT_EQ(seen().medium[0], 'a');
  ASSERT_EQ(disk->flush(), 0);
  EXPECT_EQ(seen().medium[0], 'b');
  ASSERT_EQ(write(0, 'c', Io::kFua), 0);
  EXPECT_EQ(seen().medium[0], 'c');
}

TEST_F(PlainServer, AFailedFlushIsRememberedUntilTheWritesHaveBeenSentAgain) {
  device.next_flush_error = EIO;
  map();
  ASSERT_EQ(write(0, 'b'), 0);
  EXPECT_EQ(disk->flush(), EIO);
  EXPECT_EQ(disk->flush(), EIO);
  restart_after([] {});
  EXPECT_EQ(disk->flush(), 0);
  EXPECT_EQ(seen().changes, 1);
}

TEST_F(PlainServer, WritesGoOnDuringTheMappingsOwnFlushUntilTheLimit) {
  device.cache.resize(65 * kMiB);
  device.next_flush_error = ENOSPC;
  holds_flushes = true;
  map();
  const Sectors data(kMiB, 'b');
  const auto write_at = [&](std::size_t mib) {
    return disk->apply({Operation::kWrite, mib * kMiB, kMiB, 0, data});
  };
  for (std::size_t mib = 0; mib < 64; ++mib) EXPECT_EQ(write_at(mib), 0);
  EXPECT_TRUE(rtrs::eventually([&] { return flushes > 0; }));
  auto clients_flush = std::async(std::launch::async, [&] { return disk->flush(); });
  Sectors found(kMiB);
  EXPECT_EQ(disk->read(found, 0), 0);  // Round trips, to give it time.
  EXPECT_EQ(flushes, 1);
  holds_flushes = false;
  EXPECT_EQ(clients_flush.get(), ENOSPC);
  EXPECT_EQ(write_at(64), ENOSPC);
  EXPECT_EQ(seen().cache[64 * kMiB], 0);
}

TEST_F(PlainServer, ATransferLargerThanAllChunksArrivesWhole) {
  server_options.queue_depth = 5;
  server_options.chunk_size = 16384;
  map();
  Sectors data(kMiB);
  std::ranges::generate(data, std::mt19937{1});
  ASSERT_EQ(disk->apply({Operation::kWrite, 0, kMiB, 0, data}), 0);
  EXPECT_TRUE(seen().cache == data);
  Sectors found(kMiB);
  ASSERT_EQ(disk->read(found, 0), 0);
  EXPECT_TRUE(found == data);
}

TEST_F(PlainServer, ARestartThatLosesNothingIsInvisible) {
  map();
  ASSERT_EQ(write(512, 'b', Io::kFua), 0);
  ASSERT_EQ(write(kMiB / 2, 'c'), 0);
  restart_after([] {});
  ASSERT_EQ(disk->flush(), 0);
  EXPECT_EQ(seen().medium[kMiB / 2], 'c');
}

TEST_F(PlainServer, WritesThatAreMissingStopTheMapping) {
  map();
  ASSERT_EQ(write(kMiB / 2, 'b'), 0);
  restart_after([&] { device.cache = device.medium; });
  expect_stop("not flushed have been lost");
}

TEST_F(PlainServer, AnotherDiskOfTheSameSizeStopsTheMapping) {
  map();
  restart_after([&] { device.cache[1024] = 'x'; });
  expect_stop("replaced");
}

TEST_F(PlainServer, AnotherSizeStopsTheMapping) {
  map();
  restart_after([&] { device.cache.resize(2 * kMiB); });
  expect_stop("from 1048576 to 2097152 bytes");
}

TEST_F(PlainServer, AnotherWriterStopsTheMapping) {
  map();
  restart_after([&] { device.open_error = EPERM; });
  expect_stop("another writer");
}

}  // namespace
}  // namespace softhca::block
