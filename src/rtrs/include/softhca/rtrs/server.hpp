// The server of RTRS: sessions of several paths, whose requests go to a handler.
#pragma once

#include <memory>
#include <vector>

#include "softhca/rtrs/common.hpp"

namespace softhca::rtrs {

struct IncomingRequest {
  Direction direction;
  /// A copy, which the client can no longer change.
  std::span<const std::uint8_t> message;
  /// The data of a write, or the room for that of a read. It starts on a page boundary.
  std::span<std::uint8_t> data;
  /// Call this before anything slow, and another thread takes over the other requests at once.
  /// Without it that takes a few milliseconds.
  const std::function<void()>& about_to_block;
};

/// Serves one session, and is destroyed after its last path and its last request.
class Handler {
 public:
  virtual ~Handler() = default;

  /// Returns 0 or an errno; an exception counts as EIO. Several threads may be in here at once.
  /// After a failover a request may come a second time, but never while the first is still running.
  virtual int handle(const IncomingRequest& request) = 0;
};

/// Must not call into the library.
using HandlerFactory = std::function<std::unique_ptr<Handler>(const std::string& session_name)>;

struct ServerOptions {
  /// An IPv6 address stands for IPv6 alone.
  std::vector<Address> listen;
  /// Whether a client at this address may connect. Absent: any may.
  std::function<bool(const Address& client)> admit;
  /// Each path gets this many chunks of registered memory.
  std::uint16_t queue_depth = 128;
  /// A power of two from 8192. 4096 bytes of it are for the message, and the rest for data.
  std::uint32_t chunk_size = 128 * 1024;
  /// The timeout is below the 4.3 s after which Linux's client resends on another path.
  Heartbeat heartbeat{std::chrono::milliseconds{500}, std::chrono::seconds{3}};
  /// How long the server polls for more requests before it sleeps.
  Duration spin = std::chrono::microseconds{200};
  /// The most calls of handlers that run at once.
  unsigned threads = 16;
  Log log;
};

struct ServerPathStatus {
  /// The client is the source.
  Route route;
  PathState state = PathState::kConnecting;
  std::string device;
  std::optional<Duration> latency;
  Traffic traffic;
  std::uint32_t in_flight = 0;
};

struct SessionStatus {
  /// The client's choice, so it can hold any bytes. Empty until the first path is connected.
  std::string name;
  std::vector<ServerPathStatus> paths;
};

class ServerThreads;

/// Serves on threads of its own, from construction to destruction.
class Server {
 public:
  /// Throws an Error if an option is bad or an address cannot be listened on.
  Server(ServerOptions options, HandlerFactory make_handler);
  /// Waits for the handlers that are running.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Where it listens, with the ports that were chosen for port 0.
  std::vector<Address> addresses() const;
  std::vector<SessionStatus> sessions() const;

 private:
  std::unique_ptr<ServerThreads> threads_;
};

}  // namespace softhca::rtrs
