// What the client and the server of RTRS, the RDMA transport of Linux's RNBD, have in common.
#pragma once

#include <netinet/in.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace softhca::rtrs {

using Duration = std::chrono::nanoseconds;

/// Thrown when something cannot be set up. Requests report their failures as an errno instead.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& message) : std::runtime_error{message}, code_{code} {}

  /// An errno.
  int code() const { return code_; }

 private:
  int code_;
};

/// An IPv4 or IPv6 address with a port of the RDMA connection manager.
class Address {
 public:
  Address() = default;
  /// An IPv4 address that is mapped into IPv6 becomes plain IPv4.
  explicit Address(const sockaddr& address);

  /// Takes "192.0.2.1", "192.0.2.1:99", "2001:db8::1", "[2001:db8::1]:99" or a host name, with or
  /// without the "ip:" that Linux puts in front. Throws an Error.
  static Address parse(std::string_view text, std::uint16_t default_port);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  int family() const { return storage_.sin6_family; }
  std::uint16_t port() const { return ntohs(storage_.sin6_port); }
  Address with_port(std::uint16_t port) const;
  /// The 4 or 16 bytes of the IP address.
  std::span<const std::uint8_t> bytes() const;

  std::string host() const;
  /// With the port, unless that is 0.
  std::string to_string() const;

  bool operator==(const Address& other) const;

 private:
  sockaddr_in6 storage_{};  // The family and the port are where sockaddr_in has them.
};

/// The two ends of a path.
struct Route {
  /// Absent: the routing table chooses.
  std::optional<Address> source;
  Address destination;

  /// Takes "[SOURCE,]DESTINATION", or "SOURCE@DESTINATION". Throws an Error.
  static Route parse(std::string_view text, std::uint16_t default_port);
  std::string to_string() const;

  bool operator==(const Route&) const = default;
};

/// How one end finds out that a path has died silently. The two ends need not agree.
struct Heartbeat {
  Duration interval;
  /// A path fails after this much silence while another path of its session is heard. If all are
  /// silent, the peer may just be slow, and they get four times as long.
  Duration timeout;
};

/// The direction in which a request's data moves, as the client sees it.
enum class Direction { kRead, kWrite };

/// Counts the requests that were answered on a path.
struct Traffic {
  std::uint64_t reads = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t writes = 0;
  std::uint64_t written_bytes = 0;

  void count(Direction direction, std::size_t bytes) {
    ++(direction == Direction::kRead ? reads : writes);
    (direction == Direction::kRead ? read_bytes : written_bytes) += bytes;
  }
};

enum class PathState { kConnecting, kConnected, kDisconnected };

std::string_view name_of(PathState state);

/// Takes one line for each path that comes or goes. It must not call into the library.
using Log = std::function<void(const std::string& line)>;

}  // namespace softhca::rtrs
