#pragma once

#include <deque>

#include "core/cm/packet.hpp"
#include "runtime/directory/directory.hpp"
#include "runtime/ports/ingress.hpp"

namespace softhca::runtime {

/// What the connection managers (CMs) of one host's processes send each other.
struct CmEnvelope {
  enum class Kind : std::uint16_t {
    kPacket,     ///< From `source` to `destination`, made by the sender or passed on by it.
    kEmptyHost,  ///< After `since`, nothing at `destination` had the RoCE port open.
    kAnswer,     ///< To a packet that the receiver passed on. The receiver puts it on the network.
  };

  Kind kind = Kind::kPacket;
  cm::Owner sender{};
  std::uint32_t reserved = 0;
  Ingress ingress;
  Instant since{};
  Gid source;
  Gid destination;
  wire::Mad mad{};
};

/// Carries letters between processes, in order and without loss. Not thread-safe.
///
/// Two processes use the connection that either made first, in both directions, so that the last
/// letters of one that exits arrive before its hang-up. It is not the connection that hands over
/// rings, which a burst of letters would block.
class CmExchange {
 public:
  explicit CmExchange(Directory& directory) : directory_{directory} {}

  /// Returns false if there is no such process.
  bool send(cm::Owner receiver, const CmEnvelope& letter);
  void note_sender(cm::Owner sender, const Peer& connection);
  /// Returns the processes that are now known to be gone.
  std::vector<cm::Owner> hang_up(const Peer& connection);

  /// Whether letters wait for a receiver to make room.
  bool has_backlog() const { return backlog_size_ != 0; }
  /// Returns whether any left.
  bool send_backlog();

 private:
  struct Correspondent {
    /// We send on the first. Each lives until its hang-up has been handled.
    std::vector<const Peer*> connections;
    std::deque<CmEnvelope> backlog;

    bool try_send(const CmEnvelope& letter) const {
      return connections.front()->send(Topic::kCmEnvelope, bytes_of(letter));
    }
  };

  Directory& directory_;
  std::map<cm::Owner, Correspondent> correspondents_;
  std::size_t backlog_size_ = 0;
};

}  // namespace softhca::runtime
