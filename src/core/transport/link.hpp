#pragma once

#include <cstdint>

#include "core/base/intrusive_list.hpp"
#include "core/lossy/send_window.hpp"
#include "core/lossy/silence_judge.hpp"
#include "core/memory/copier.hpp"
#include "core/wire/ip_header.hpp"
#include "core/wire/packet.hpp"

namespace softhca::transport {

class QueuePair;
class RingLink;
class RingReader;

/// What arrives from a link: one packet, or a run of consecutive packets of one message. A run has
/// the headers of its first and last packets and the PSN of the first.
struct Arrival : wire::Packet {
  const wire::Path* path = nullptr;
  /// The path MTU with which the sender would have cut up a run; 0 for a single packet.
  std::uint32_t run_mtu = 0;
  /// Those by which it may have entered the device. Never empty.
  PortSet ports = PortSet::all();

  // Only for what comes from a ring.
  /// The sender takes the reader's cursor for an acknowledgement.
  bool awaits_cursor = false;
  /// If so, and this is an atomic: where the sender looks for the value that was found.
  std::uint64_t* found = nullptr;
  /// Stays the same for as long as the ring and the path's addresses do, and is then never reused.
  std::uint64_t route = 0;
  const RingReader* reader = nullptr;

  bool is_run() const { return run_mtu != 0; }
  std::uint32_t packets() const { return is_run() ? (payload.size() - 1) / run_mtu + 1 : 1; }
  /// The size of the payload of the first packet.
  std::size_t packet_payload() const { return is_run() ? run_mtu : payload.size(); }
};

/// What a link knows about the process at its far end.
enum class PeerState {
  kUnknown,
  kBehind,  ///< Alive, but stopped or starved before it could read what we sent.
  kGone,
  kBeingAsked,  ///< Finding out could block, so it is done elsewhere. Ask again soon.
};

/// The way from one shard to a group of remote queue pairs that share a receive buffer.
class Link {
 public:
  struct Limits {
    /// The most payload in one run: a multiple of every MTU, or 0 if only true packets travel.
    std::uint32_t run_bytes = 0;
    /// On a link that drops what does not fit, the most bytes that all its queue pairs together
    /// should have in flight. 0 on a lossless link.
    std::uint32_t window_bytes = 0;
    /// The link only stands in until Shard::replace_link().
    bool is_provisional = false;
  };

  explicit Link(const Limits& limits) : limits_{limits}, account_{limits.window_bytes} {}
  virtual ~Link() = default;

  /// Starts a packet or run and returns where its payload goes, or null if the link is full for
  /// now. Nothing is sent until commit(); the next begin() abandons it.
  virtual std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                              std::uint32_t payload_size, std::uint32_t mtu) = 0;
  virtual void commit() = 0;
  /// In the place of commit(): the packet fails its checksum, or where there is none, is lost.
  virtual void commit_damaged() {}

  /// The best way to copy in the payload that has been begun, or null if that is the ordinary one.
  Copier* copier() const { return copier_; }

  /// Asked when a request times out. Never blocks.
  virtual PeerState peer_state() { return PeerState::kUnknown; }
  /// Asked after a silence or a loss. Never blocks.
  virtual LinkLoad load() { return {}; }

  /// The ring that this link is, or leads into.
  virtual RingLink* ring() { return nullptr; }

  const Limits& limits() const { return limits_; }
  bool is_lossy() const { return limits_.window_bytes != 0; }
  LinkAccount& account() { return account_; }

  /// The queue pairs that wait for room, in the order of their turns. The shard keeps this.
  struct Waiters {
    IntrusiveList<QueuePair> queue_pairs;
    ListHook<Link> hook;
  };
  Waiters& waiters() { return waiters_; }
  bool has_waiters() const { return !waiters_.queue_pairs.empty(); }

 protected:
  void set_copier(Copier* copier) { copier_ = copier; }

 private:
  Limits limits_;
  Copier* copier_ = nullptr;
  LinkAccount account_;
  Waiters waiters_{.hook = ListHook<Link>{this}};
};

}  // namespace softhca::transport
