#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "core/device/qp_numbers.hpp"
#include "os/event_loop.hpp"
#include "os/local_socket.hpp"

namespace softhca::runtime {

/// What a frame between two processes is about, and what its body holds.
enum class Topic : std::uint8_t {
  kDoorbell,         ///< Nothing: a ring has something to read.
  kRing,             ///< The first QP number of a shard, and the memory of a ring into that shard.
  kOpenNetwork,      ///< Nothing: the sender is about to use UDP.
  kForwardedPacket,  ///< A ForwardingHeader, and a packet that came to the sender's socket.
  kCall,             ///< A request, which the receiver answers.
  kAnswer,           ///< To the oldest call on this channel that has had none.
  kCmEnvelope,       ///< A CmEnvelope, from one connection manager to another.
  kEnd,              ///< One end of a connection, for comparison with the other.
  kCount,
};

struct FrameHeader {
  Topic topic{};
  std::uint8_t reserved = 0;
  /// The first block of the sending process, by which it is known.
  std::uint16_t sender = 0;
};

/// The connection to another process of the host, or to our own. Frames arrive in order. Those for
/// which the socket has no room wait in a queue, in which each topic has a limit.
///
/// Linux lets a user have only as many descriptors in transit as `ulimit -n`. A frame whose
/// enclosure meets that limit is stalled: it waits too, but no event tells when it can go.
class PeerChannel {
 public:
  static constexpr std::size_t kLongestBody = std::size_t{64} * 1024;
  static constexpr Duration kRestWhenStalled = 10ms;

  /// `self` is the first block of this process. `retry` is set when a frame stalls, and must then
  /// call send_queued() until that is over.
  PeerChannel(Descriptor socket, EventLoop& loop, EventLoop::Alarm& retry,
              const std::atomic<adapter::Block>& self);

  /// Never waits. Returns 0, EAGAIN if the topic's queue is full, or why the peer cannot have it.
  int send(Topic topic, Bytes first = {}, Bytes second = {}, Descriptor enclosure = {});
  /// Needs no place in the queue: a peer that has frames to read will wake in any case.
  void ring_doorbell() const;
  /// Sends what the socket has room for. Returns whether the queue is then empty.
  bool send_queued();
  bool is_stalled() const { return is_stalled_; }
  /// Call after sending an enclosure, with no shard locked, so that those which wait cannot use up
  /// the process's descriptors. Returns 0, or ETOOMANYREFS if the stall has not ended after all.
  int wait_while_stalled();

  const Descriptor& socket() const { return socket_; }
  /// 0 if the peer is in a pid namespace that we cannot see.
  int process() const { return process_; }
  /// The first block of the peer's process once it has sent a frame, and until then the one
  /// dialled.
  adapter::Block block() const { return block_; }
  void set_block(adapter::Block block) { block_ = block; }

  bool is_gone() const { return is_gone_.load(std::memory_order_relaxed); }
  void mark_gone() { is_gone_ = true; }
  bool has_unread_frames() const { return has_queue_ || has_unread_messages(socket_); }

  /// What the links to this peer have found out about its silence.
  struct Liveness {
    std::atomic<Instant> caught_up_at{};
    std::atomic<Instant> looked_at{};
    std::atomic<bool> is_looking = false;
    /// By a signal or a debugger, as of `looked_at`.
    std::atomic<bool> is_stopped = false;
  };
  Liveness& liveness() { return liveness_; }

 private:
  struct Frame {
    Topic topic;
    std::vector<std::uint8_t> body;
    Descriptor enclosure;
  };

  int transmit(Topic topic, Bytes first, Bytes second, const Descriptor& enclosure) const;
  void await_end_of(int obstacle);

  Descriptor socket_;
  EventLoop& loop_;
  EventLoop::Alarm& retry_;
  const std::atomic<adapter::Block>& self_;
  int process_;
  std::atomic<adapter::Block> block_ = 0;
  std::atomic<bool> is_gone_ = false;
  std::atomic<bool> has_queue_ = false;
  std::atomic<bool> is_stalled_ = false;
  Liveness liveness_;

  std::mutex queue_mutex_;
  std::deque<Frame> queue_;
  std::array<std::uint32_t, static_cast<std::size_t>(Topic::kCount)> queued_{};
};

}  // namespace softhca::runtime
