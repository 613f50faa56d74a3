// How the processes of one user and fabric find each other on a host, with no daemon. Each listens
// at a name for every block of QP numbers that it has, so a QP number leads to its process.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "config/settings.hpp"
#include "core/device/qp_numbers.hpp"
#include "os/event_loop.hpp"
#include "os/local_socket.hpp"
#include "os/socket_names.hpp"

namespace softhca::runtime {

/// The first byte of a message between processes.
enum class Topic : std::uint8_t {
  kDoorbell,     ///< Nothing more: a ring has something to read.
  kRing,         ///< A shard's index, and the memory of a ring into that shard.
  kOpenNetwork,  ///< Nothing more: we are about to send you UDP.
  kStray,        ///< A StrayHeader and a packet of yours that came to our socket.
  kCallLine,     ///< A socket on which we will make calls.
  kCmEnvelope,   ///< A CmEnvelope, from one connection manager to another.
  kEnd,          ///< A ConnectionComparison::End.
};

/// A connection to or from another process, or to our own.
class Peer {
 public:
  explicit Peer(Descriptor connection)
      : connection_{std::move(connection)}, process_{peer_process(connection_)} {}

  /// Never waits. Returns false if the peer is gone or far behind.
  bool send(Topic topic, Bytes first = {}, Bytes second = {},
            std::span<const Descriptor> enclosures = {}) const {
    return try_send(topic, first, second, enclosures) == 0;
  }
  /// The same, but returns 0 or an errno.
  int try_send(Topic topic, Bytes first, Bytes second,
               std::span<const Descriptor> enclosures) const;

  void enlarge_send_buffer() const { softhca::enlarge_send_buffer(connection_); }

  int process() const { return process_; }
  bool is_gone() const { return is_gone_.load(std::memory_order_relaxed); }
  /// Whether a signal or a debugger has stopped it.
  bool is_stopped() const;
  bool has_unread_messages() const { return softhca::has_unread_messages(connection_); }
  /// Whether it has left a message unread for a while: it is starved, frozen, or stopped where we
  /// cannot see that. Each call leaves one for the next to judge by.
  bool is_behind() const;

 private:
  friend class Directory;

  Descriptor connection_;
  int process_;
  std::atomic<bool> is_gone_ = false;
  mutable std::atomic<Instant> last_caught_up_{};
};

class Directory {
 public:
  /// A block's number modulo this says which of the host's UDP sockets gets its packets. Slot 0
  /// is that of the management QP.
  static constexpr std::uint32_t kSlotCount = 32;

  struct Message {
    const Peer& sender;
    Bytes body;
    std::span<const Descriptor> enclosures;
  };

  Directory(const Settings& settings, EventLoop& loop);

  /// The abstract name that stands for `what` in this user's fabric.
  std::string name_for(std::string_view what) const { return names_.for_role(what); }
  const SocketNames& names() const { return names_; }

  /// All the blocks of a process are in one slot, which it shares only if none is free.
  Result<adapter::Block> claim_block();
  bool owns(adapter::Block block) const { return owned_[block].load(std::memory_order_relaxed); }
  /// 0 until one has been claimed.
  adapter::Block first_block() const { return first_block_; }

  /// The process that has `block`, or null.
  std::shared_ptr<Peer> reach(adapter::Block block) { return try_reach(block).value_or(nullptr); }
  /// The same, but null only if there is no such process: a shortage is a refusal.
  Result<std::shared_ptr<Peer>> try_reach(adapter::Block block);

  /// The same, over a new connection that nobody else uses. Sets errno if it fails.
  std::shared_ptr<Peer> dial(adapter::Block block);

  // Handlers run on the progress thread. A peer's messages all come before its hang-up.
  void on_message(Topic topic, std::function<void(const Message&)> handler);
  void on_hang_up(std::function<void(const Peer&)> handler);

 private:
  std::string name_for_block(adapter::Block block) const;
  std::uint32_t claim_slot(std::uint32_t random);
  std::shared_ptr<Peer> adopt(Descriptor connection);
  void read_from(Peer& peer);
  void hang_up(Peer& peer);

  SocketNames names_;
  EventLoop& loop_;
  std::array<std::atomic<bool>, adapter::kBlockCount> owned_{};
  std::atomic<adapter::Block> first_block_ = 0;

  std::mutex mutex_;
  Descriptor slot_name_;
  std::list<Descriptor> listeners_;
  std::map<adapter::Block, std::shared_ptr<Peer>> reached_;
  std::map<Topic, std::function<void(const Message&)>> message_handlers_;
  std::vector<std::function<void(const Peer&)>> hang_up_handlers_;
};

}  // namespace softhca::runtime
