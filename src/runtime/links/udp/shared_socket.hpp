#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "runtime/links/udp/udp_port.hpp"
#include "runtime/links/udp/udp_reader.hpp"

namespace softhca::runtime {

/// The socket of the UDP port that belongs to no one process. It gets the packets of QP 1, and all
/// the others too if the kernel cannot steer them.
///
/// Only the process that holds the reader's name reads it, since two readers could swap packets.
/// The others stand by, for when that one dies or is stopped.
class SharedSocket {
 public:
  /// Runs on the progress thread.
  using Handler = std::function<void(const Datagrams&)>;

  SharedSocket(const Directory& directory, EventLoop& loop, std::uint16_t port, Handler handler);

  /// Starts to receive. Takes none of the caller's locks.
  Result<> listen(const UdpPort& port);

  /// Waits briefly until we hold no packet of another process. It may be our last acknowledgement.
  void prepare_for_exit() const;

 private:
  /// Enough of a packet to tell it from others. All zeroes stand for none.
  using Head = std::array<std::uint8_t, 64>;

  void on_readable();
  void check_on_reader();
  Head peek() const;

  const Directory& directory_;
  EventLoop& loop_;
  std::uint16_t port_;
  Handler handler_;
  EventLoop::Alarm& standby_;
  Descriptor socket_;
  std::atomic<bool> carries_data_ = false;
  std::atomic<bool> is_reading_ = false;

  // Only the progress thread uses these.
  Descriptor reader_name_;
  std::unique_ptr<UdpReader> reader_;
  Head last_seen_{};
  /// For how long `last_seen_` has lain unread.
  Duration neglect_{};
  Instant stands_in_until_{};
};

}  // namespace softhca::runtime
