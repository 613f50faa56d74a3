#pragma once

#include <list>

#include "rtrs/connection_set.hpp"
#include "softhca/rtrs/server.hpp"

namespace softhca::rtrs {

class ServerPath;
struct ServerSession;

/// A request, from its arrival until its response.
struct Job {
  ServerPath* path;
  std::uint16_t connection;
  std::uint32_t chunk;
  std::uint32_t data_size;
  RequestHeader header;
  int error = 0;
};

/// One path of a server. It has chunks of its own, so whatever is delayed on it can never land in
/// a request that came by another.
class ServerPath final : private ConnectionSet::Receiver {
 public:
  /// Its methods may throw an Error, which fails the path.
  class Owner {
   public:
    /// The client has given the session's name.
    virtual void join(ServerPath& path, const std::string& session_name) = 0;
    virtual void submit(const Job& job) = 0;

   protected:
    ~Owner() = default;
  };

  ServerPath(Owner& owner, Reactor& reactor, ServerSession& session, const Geometry& geometry,
             const ConnectRequest& request, const Route& route);

  ServerSession& session() const { return session_; }
  const ConnectRequest& identity() const { return identity_; }
  const Route& route() const { return route_; }
  PathState state() const;
  /// Null once the path is closed.
  ConnectionSet* connections() const { return connections_.get(); }
  bool has_failed() const { return connections_ && connections_->failure(); }
  Instant created() const { return created_; }
  /// When a request last arrived or was answered.
  Instant last_busy() const { return last_busy_; }
  ServerPathStatus status() const;

  bool poll(Instant now);
  bool is_busy(std::uint32_t chunk) const { return !busy_.empty() && busy_[chunk]; }
  MutableBytes chunk(std::uint32_t number) const;

  /// The response leaves with the next flush().
  void respond(const Job& job);
  void flush(Instant now);

  /// The chunks stay, for the handlers that are still running.
  void close() { connections_.reset(); }

  /// Calls of the handler that use its chunks now.
  unsigned running = 0;

 private:
  void receive(const Arrival& arrival) override;
  void receive_info(Bytes message);
  void receive_request(std::uint16_t connection, Immediate immediate);
  ibv_sge reply_of(const Job& job) const;

  Owner& owner_;
  ServerSession& session_;
  Geometry geometry_;
  ConnectRequest identity_;
  Route route_;
  Instant created_ = Clock::now();
  Instant last_busy_{};
  Traffic traffic_;
  std::uint32_t in_flight_ = 0;
  std::vector<bool> busy_;
  std::vector<Job> answered_;

  std::optional<Pages> chunks_;
  std::unique_ptr<ConnectionSet> connections_;
  const ibv_mr* region_ = nullptr;
};

struct ServerSession {
  Uuid uuid;
  std::string name;
  std::unique_ptr<Handler> handler;
  std::list<ServerPath> paths;
  /// Requests that wait for those of a closed path to finish. Any of them may be a resend.
  std::vector<Job> held;
};

}  // namespace softhca::rtrs
