#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "block/settings.hpp"

namespace softhca::block {

/// A disk on an RNBD server. It stays open across failovers and restarts of the server.
///
/// Any number of threads may use it at once. Offsets and lengths are multiples of block_size().
/// I/O returns 0 or an errno.
class RemoteDisk {
 public:
  /// Connects and opens the disk, or throws an rtrs::Error with the server's reason.
  explicit RemoteDisk(const MapSettings& settings);
  ~RemoteDisk() { close(); }

  /// Tells the server, if it can be reached soon, and fails all I/O from now on.
  void close();

  rtrs::Client& transport() { return client_; }
  std::uint64_t size() const { return size_; }
  std::uint32_t block_size() const { return traits_.logical_block_size; }
  bool can_discard() const { return traits_.max_discard_sectors * 512ULL >= block_size(); }
  bool can_write_zeroes() const {
    return traits_.max_write_zeroes_sectors * 512ULL >= block_size();
  }

  // `flags` are those of Io.
  int read(rtrs::MutableBytes data, std::uint64_t offset);
  int write(rtrs::Bytes data, std::uint64_t offset, std::uint32_t flags);
  int discard(std::uint64_t offset, std::uint64_t length, std::uint32_t flags);
  int write_zeroes(std::uint64_t offset, std::uint64_t length, std::uint32_t flags);
  int flush();

 private:
  /// The server's number for the disk, and the transport's epoch from before it was given.
  struct alignas(8) Binding {
    std::uint32_t disk;
    std::uint32_t epoch;

    bool operator==(const Binding&) const = default;
  };

  /// An operation of any length. It goes to the server in pieces.
  struct Transfer {
    Operation operation;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    std::uint64_t largest_piece = 0;
    std::uint32_t flags = 0;
    const std::uint8_t* source = nullptr;
    std::uint8_t* target = nullptr;
  };

  OpenReply open();
  int reopen(Binding stale);
  void keep_open();
  int perform(Transfer transfer);
  int send_pieces(const Transfer& transfer, std::uint32_t disk);

  std::string name_;
  AccessMode mode_;
  rtrs::Log log_;
  rtrs::Client client_;
  std::atomic<Binding> binding_{};
  std::atomic<std::uint64_t> size_ = 0;
  OpenReply traits_;

  std::mutex reopen_mutex_;
  int last_reopen_error_ = 0;

  std::mutex keeper_mutex_;
  std::condition_variable keeper_changed_;
  bool is_closing_ = false;
  bool is_closed_ = false;
  std::thread keeper_;
};

}  // namespace softhca::block
