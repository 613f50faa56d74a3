#pragma once

#include <deque>

#include "cm/packet.hpp"
#include "host/ingress.hpp"
#include "host/local/switchboard.hpp"

namespace softhca::host {

/// What the connection managers (CMs) of one host's processes send each other.
struct Letter {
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
  explicit CmExchange(Switchboard& switchboard) : switchboard_{switchboard} {}

  /// Returns false if there is no such process.
  bool send(cm::Owner receiver, const Letter& letter);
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
    std::deque<Letter> backlog;

    bool try_send(const Letter& letter) const {
      return connections.front()->send(Topic::kLetter, bytes_of(letter));
    }
  };

  Switchboard& switchboard_;
  std::map<cm::Owner, Correspondent> correspondents_;
  std::size_t backlog_size_ = 0;
};

}  // namespace softhca::host
