#pragma once

#include "rtrs/checks.hpp"
#include "rtrs/listeners.hpp"
#include "rtrs/server_path.hpp"
#include "rtrs/spin_budget.hpp"

namespace softhca::rtrs {

/// The state behind a Server: who may connect, which paths live, and which request runs next.
/// It has no thread or lock of its own.
class ServerSessions final : private ServerPath::Owner {
 public:
  /// Listens, or throws an Error.
  ServerSessions(ServerOptions options, HandlerFactory make_handler);

  const ServerOptions& options() const { return options_; }
  std::vector<Address> addresses() const { return listeners_.addresses(); }
  std::vector<SessionStatus> status() const;

  /// Takes completions and events, and runs the timers. If `may_idle` and there is nothing to do,
  /// it yields or sleeps. `lock` is released meanwhile.
  void turn(std::unique_lock<std::mutex>& lock, bool may_idle);
  /// Ends a sleep in turn().
  void wake() { reactor_.wake(); }

  bool has_job() const { return next_ready_ < ready_.size(); }
  /// The next request for a handler, if any may run.
  std::optional<Job> take_job();
  void finish(const Job& job);
  /// Sends the responses to the jobs that have finished.
  void flush();

 private:
  void handle(const CmEvent& event);
  void admit(Owned<rdma_cm_id> id, Bytes private_data);
  int find_path(const ConnectRequest& request, const Route& route, ServerPath*& path);
  int add_path(const ConnectRequest& request, const Route& route, ServerPath*& path);
  void join(ServerPath& path, const std::string& session_name) override;
  void submit(const Job& job) override;

  bool poll_paths(Instant now, bool& is_busy);
  void send_heartbeats(Instant now);
  void close_failed_paths(ServerSession& session);
  void sweep();
  void log(const ServerPath& path, const std::string& news) const;

  ServerOptions options_;
  Geometry geometry_;
  HandlerFactory make_handler_;
  Reactor reactor_;
  Listeners listeners_{reactor_, options_.log};
  std::list<ServerSession> sessions_;

  std::vector<Job> ready_;
  std::size_t next_ready_ = 0;
  std::vector<ServerPath*> unflushed_;
  SpinBudget spin_budget_{options_.spin};
  Instant next_heartbeat_{};
  Instant next_look_{};
  Instant next_refusal_log_{};
};

}  // namespace softhca::rtrs
