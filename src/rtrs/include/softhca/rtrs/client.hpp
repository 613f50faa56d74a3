// The client of RTRS: requests and responses over several paths, with failover.
#pragma once

#include <memory>
#include <vector>

#include "softhca/rtrs/common.hpp"

namespace softhca::rtrs {

/// How a request chooses among the connected paths.
enum class Policy {
  kRoundRobin,
  kMinInflight,  ///< The fewest requests outstanding.
  kMinLatency,   ///< The quickest answers to heartbeats.
};

std::string_view name_of(Policy policy);

/// Takes what name_of() gives, or Linux's "rr", "mi" and "ml".
std::optional<Policy> parse_policy(std::string_view name);

struct ClientOptions {
  /// Unique on the server: 1 to 254 bytes, without '/' or '.'.
  std::string session_name;
  std::vector<Route> paths;
  Policy policy = Policy::kMinInflight;
  Heartbeat heartbeat{std::chrono::milliseconds{200}, std::chrono::seconds{1}};
  Duration connect_timeout = std::chrono::seconds{10};
  Duration reconnect_delay = std::chrono::milliseconds{200};
  /// How long a request waits while no path is connected, before it fails with ETIMEDOUT.
  Duration no_path_timeout = std::chrono::seconds{30};
  /// How long a waiting thread polls for its response before it sleeps.
  Duration spin = std::chrono::microseconds{200};
  /// The server's queue depth may lower it. Each takes one chunk of registered memory.
  std::uint16_t max_requests = 128;
  /// Connections for requests on each path. One more carries the heartbeats.
  std::uint16_t connections = 1;
  /// Gives each read a key of its own, which the server invalidates as it responds. Otherwise the
  /// server can write to any request's buffer at any time. Needs memory windows of type 2.
  bool invalidate_keys = false;
  Log log;
};

struct ClientPathStatus {
  /// With the source that is in use, once the path has connected.
  Route route;
  PathState state = PathState::kConnecting;
  std::string device;
  /// The smoothed round trip of heartbeats. Absent until one has been answered.
  std::optional<Duration> latency;
  Traffic traffic;
  std::uint32_t in_flight = 0;
  /// Requests that were sent again because this path failed.
  std::uint64_t failed_over = 0;
  std::uint64_t reconnects = 0;
  std::uint64_t failed_reconnects = 0;
  std::string last_error;
};

class ClientSession;
class Request;

/// A request with the arguments of its Request::start(), as part of a batch.
struct Submission {
  Request* request = nullptr;
  Direction direction = Direction::kWrite;
  std::span<const std::uint8_t> message;
  std::size_t data_size = 0;
};

/// One of the session's chunks, with its buffer. It can carry one request after another, and goes
/// back to the session when it is destroyed. It must not outlive its Client.
class Request {
 public:
  /// For Client, which alone has a session. Use Client::acquire().
  Request(ClientSession& session, std::uint32_t chunk) : session_{&session}, chunk_{chunk} {}
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  /// Waits for a request that is still under way.
  ~Request();

  /// The chunk's number, which is less than Client::max_requests().
  std::uint32_t chunk() const { return chunk_; }

  /// Client::max_data_size() bytes. Fill it before a write; look at it after a read. start() uses
  /// the bytes after the data.
  std::span<std::uint8_t> buffer() const;

  /// Sends `message` to the server's handler, with the first `data_size` bytes of the buffer or
  /// with room for as many. Throws an Error if either is too long, or a request is under way.
  void start(Direction direction, std::span<const std::uint8_t> message, std::size_t data_size);

  /// Starts several requests of one Client with one ibv_post_send() for each connection that they
  /// take. Each chooses its path and ends by itself, in any order. Throws an Error where start()
  /// would, or if a request is there twice or is another Client's, and has then started none.
  static void start_batch(std::span<const Submission> batch);

  /// Returns 0, the errno from the server's handler, or ETIMEDOUT if no path came back in time.
  [[nodiscard]] int wait();

 private:
  ClientSession* session_;
  std::uint32_t chunk_;
};

/// A session with one server. Any number of threads may use it at once.
///
/// A request that was on a path when it failed is sent again, so the server may run it twice. The
/// second run starts only after the server has confirmed that the first can no longer happen.
class Client {
 public:
  /// Returns once every path is connected, or throws an Error.
  explicit Client(ClientOptions options);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  std::size_t max_data_size() const;
  std::size_t max_message_size() const;
  std::size_t max_requests() const;

  /// Waits for a free chunk. A thread that holds one already should use try_acquire(), lest all
  /// chunks be held by threads that wait for more.
  Request acquire();
  std::optional<Request> try_acquire();

  /// Returns once the path is connected, or throws an Error.
  void add_path(const Route& route);
  /// Lets the path's requests finish first. Throws an Error unless `route` names exactly one path,
  /// and for the last path.
  void remove_path(const Route& route);

  /// Fails every request that is under way, and every later one, with ECANCELED. For shutting down.
  void cancel();

  Policy policy() const;
  void set_policy(Policy policy);
  std::vector<ClientPathStatus> paths() const;

  /// Grows whenever a path connects. A server forgets a session with its last path, so what was
  /// set up there in an earlier epoch may be gone.
  std::uint64_t epoch() const;

 private:
  std::unique_ptr<ClientSession> session_;
};

}  // namespace softhca::rtrs
