#pragma once

#include "rtrs/connection_set.hpp"
#include "softhca/rtrs/client.hpp"

namespace softhca::rtrs {

class ClientPath;

Uuid random_uuid();

/// What the paths of a session have in common.
struct ClientContext {
  explicit ClientContext(ClientOptions chosen) : options{std::move(chosen)} {}

  MutableBytes buffer(std::uint32_t chunk) const {
    return buffers->bytes().subspan(chunk * geometry.chunk_size(), geometry.chunk_size());
  }

  ClientOptions options;
  Uuid session = random_uuid();
  Reactor reactor;
  /// The part of the server's chunks that we use. The first reply settles it.
  Geometry geometry;
  /// One for each chunk, and laid out like it. A request can therefore be sent again as it is.
  std::optional<Pages> buffers;
  /// Gets the chunk and the errno of each response. May throw an Error, which fails the path.
  std::function<void(ClientPath&, std::uint32_t, int)> on_response;
};

/// A request whose data and message are in its chunk's buffer.
struct Outgoing {
  std::uint32_t chunk = 0;
  Direction direction = Direction::kWrite;
  std::uint32_t data_size = 0;
  std::uint16_t message_size = 0;
};

/// One path of a client. It connects, carries requests, and connects again after a failure.
class ClientPath final : private ConnectionSet::Receiver {
 public:
  enum class Change { kNone, kConnected, kLost, kAttemptFailed };

  ClientPath(ClientContext& context, const Route& route);

  /// Takes the next steps that the time and the connection set's events allow.
  Change advance(Instant now, bool may_create_session);
  /// When advance() has work even if nothing happens.
  Instant deadline() const { return stage_ == Stage::kConnected ? Instant::max() : deadline_; }

  bool is_connected() const { return stage_ == Stage::kConnected && !connections_->failure(); }
  /// Whether the server has accepted a connection of the current attempt.
  bool is_accepted() const { return connections_ && connections_->established() > 0; }
  bool has_ever_connected() const { return has_ever_connected_; }
  /// Null between attempts to connect.
  ConnectionSet* connections() const { return connections_.get(); }
  bool poll() { return connections_ && connections_->poll(*this); }
  /// The request leaves with the next flush().
  void send(const Outgoing& request);
  void flush();

  /// Asks the server about the connection set that failed last. Any later attempt to connect
  /// supersedes it.
  ConnectRequest inquiry() const;

  const Route& route() const { return counts.route; }
  const Error& last_error() const { return last_error_; }
  ClientPathStatus status() const;

  /// The session keeps those that concern requests.
  ClientPathStatus counts;

 private:
  enum class Stage { kResting, kConnecting, kExchangingInfo, kConnected };

  struct Chunk {
    RemoteBuffer remote;
    ibv_mw* window = nullptr;
    std::uint32_t window_key = 0;
    bool window_is_bound = false;
  };

  ConnectRequest connect_request(std::uint16_t connection) const;
  void start_attempt(Instant now, bool may_create_session);
  void continue_attempt(Instant now);
  void adopt(const std::optional<ConnectReply>& reply);
  Change end_attempt(Instant now);
  RemoteBuffer expose(PathConnection& connection, const Outgoing& request);
  void receive(const Arrival& arrival) override;
  void receive_info(Bytes message);
  void receive_response(const Arrival& arrival);

  ClientContext& context_;
  /// As the user gave it. Without a source, each attempt asks the routing table again.
  Route wanted_;
  Uuid uuid_ = random_uuid();
  Stage stage_ = Stage::kResting;
  Instant deadline_{};
  Error last_error_{0, ""};

  std::uint16_t attempt_ = 0;
  std::uint16_t last_connected_attempt_ = 0;
  bool has_ever_connected_ = false;
  bool may_create_session_ = false;
  std::uint16_t requested_ = 0;
  Instant attempt_started_{};
  /// How long the server last took to accept.
  Duration accept_time_{};

  std::unique_ptr<ConnectionSet> connections_;
  ConnectReply server_;
  ibv_mr* region_ = nullptr;
  std::vector<Chunk> chunks_;
};

}  // namespace softhca::rtrs
