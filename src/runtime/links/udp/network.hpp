#pragma once

#include "runtime/links/udp/udp_port.hpp"
#include "runtime/links/udp/udp_reader.hpp"
#include "runtime/progress/lanes.hpp"

namespace softhca::runtime {

/// Precedes a packet that one process passes on to another.
struct StrayHeader {
  wire::Path path;
  Ingress ingress;
};

/// The way in for UDP: opens the port once it is needed, and takes its packets to their lanes.
class Network {
 public:
  Network(const Surroundings& surroundings, EventLoop& loop, Lanes& lanes);

  /// If it fails, a later call tries again.
  Result<> open();
  bool is_open() const { return is_open_.load(std::memory_order_acquire); }

  /// What to tell the user when open() has failed.
  std::string explain(const Refusal& refusal) const;
  /// `handler` takes its socket as the port opens, on any thread and perhaps with a lane locked.
  void on_open(std::function<Result<>(const UdpPort&)> handler) { on_open_ = std::move(handler); }

  /// What may be in flight to one socket. A peer's buffer is taken to be like ours.
  std::uint32_t window_bytes() const { return window_bytes_; }

  /// Delivers what is waiting, unless another thread is doing so. Call with no lane locked.
  /// Returns whether there was anything.
  bool receive();
  /// The same, but waits for another thread's delivery. Returns whether there may be more.
  bool catch_up();
  /// A socket that had no reader may hold packets for a dead process with our QP numbers. The
  /// first call after open() reads them. Call from one thread at a time, with no lane locked.
  void clear_backlog();
  /// Takes packets to their lanes, or to their processes. Call with no lane locked.
  void deliver(std::span<const Datagrams> reads);

  /// For a packet that is thrown away before it reaches a lane.
  void count_discard(bool is_intact) { ++(is_intact ? dropped_ : damaged_); }
  /// For a packet of ours that the port does not admit. The user is told of the first.
  void count_refusal(const Ingress& ingress, const Gid& source);
  transport::Counters discards() const;

  /// Has the next packet wake the progress thread.
  void request_doorbell();

 private:
  Result<> join_port();
  Result<> take_own_socket();
  bool read_batch();
  bool pass_on(adapter::Block block, const StrayHeader& header, Bytes packet);
  void receive_stray(Bytes message);

  const Surroundings& surroundings_;
  EventLoop& loop_;
  Lanes& lanes_;

  std::mutex opening_;
  UdpPort port_;
  std::function<Result<>(const UdpPort&)> on_open_;
  Instant next_attempt_{};
  Result<> last_attempt_;
  std::atomic<bool> is_open_ = false;
  std::uint32_t window_bytes_ = 0;
  Descriptor socket_;
  std::atomic<bool> has_doorbell_ = true;

  std::atomic<std::uint64_t> dropped_ = 0;
  std::atomic<std::uint64_t> damaged_ = 0;
  std::atomic<bool> has_explained_refusal_ = false;

  SpinLock reading_;
  /// Null if the port is not steered: then the shared socket gets every packet.
  std::unique_ptr<UdpReader> reader_;
  bool has_backlog_ = true;

  std::mutex passing_on_;
  std::map<adapter::Block, std::shared_ptr<Peer>> stray_connections_;
};

}  // namespace softhca::runtime
