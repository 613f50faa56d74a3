#include "rtrs/server_sessions.hpp"

#include <sched.h>

namespace softhca::rtrs {
ServerSessions::ServerSessions(ServerOptions options, HandlerFactory make_handler)
    : options_{std::move(options)},
      geometry_{checked_geometry(options_.queue_depth, options_.chunk_size)},
      make_handler_{std::move(make_handler)},
      reactor_{std::bind_front(&ServerSessions::handle, this)} {
  check_heartbeat(options_.heartbeat);
  if (options_.threads == 0) throw Error{EINVAL, "a server needs at least one thread"};
  if (options_.listen.empty()) throw Error{EINVAL, "a server needs an address to listen on"};
  for (const Address& address : options_.listen) listeners_.add(address);
}

// ---- How connections become paths, and paths sessions ----

void ServerSessions::handle(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    admit(Owned<rdma_cm_id>{event.id}, event.private_data);
  } else {
    listeners_.handle(event);
  }
}

void ServerSessions::admit(Owned<rdma_cm_id> id, Bytes private_data) {
  const Route route{Address{*rdma_get_peer_addr(id.get())}.with_port(0),
                    Address{*rdma_get_local_addr(id.get())}};
  if (options_.admit && !options_.admit(*route.source)) {
    if (const Instant now = Clock::now(); options_.log && now >= next_refusal_log_) {
      options_.log("refused " + route.source->host() + ", which is not allowed");
      next_refusal_log_ = now + std::chrono::seconds{1};
    }
    return ConnectionSet::reject(*id, EACCES);
  }
  const auto request = decode_connect_request(private_data);
  ServerPath* path = nullptr;
  const int error = request ? find_path(*request, route, path) : ECONNRESET;
  if (error != 0) return ConnectionSet::reject(*id, error);
  path->connections()->accept(std::move(id), request->connection, {.geometry = geometry_});
}

int ServerSessions::find_path(const ConnectRequest& request, const Route& route,
                              ServerPath*& path) {
  const auto session = std::ranges::find(sessions_, request.session, &ServerSession::uuid);
  if (session == sessions_.end()) return add_path(request, route, path);
  const auto named = [&] {
    return std::ranges::find_if(session->paths, [&](const ServerPath& candidate) {
      return candidate.identity().path == request.path;
    });
  };

  // A later attempt in the name of a path shows that the client has given that path up.
  const auto supersedes = [&](const ServerPath& other) {
    return static_cast<std::int16_t>(request.attempt - other.identity().attempt) > 0;
  };
  if (const auto old = named();
      old != session->paths.end() && old->connections() != nullptr && supersedes(*old)) {
    old->connections()->fail({ECONNRESET, "the client has given it up"});
  }
  close_failed_paths(*session);

  const auto found = named();
  if (found == session->paths.end()) return add_path(request, route, path);
  // An inquiry is about an earlier attempt than its own, and that has made way for this one.
  if (found->route() != route && !supersedes(*found)) return EEXIST;
  const ConnectRequest& first = found->identity();
  if (found->state() != PathState::kConnecting || first.attempt != request.attempt ||
      first.connection_count != request.connection_count || found->route() != route ||
      found->connections()->has_connection(request.connection)) {
    return ECONNRESET;
  }
  path = &*found;
  return 0;
}

int ServerSessions::add_path(const ConnectRequest& request, const Route& route, ServerPath*& path) {
  auto session = std::ranges::find(sessions_, request.session, &ServerSession::uuid);
  if (session == sessions_.end()) {
    if (!request.may_create_session) return ENXIO;
    session = sessions_.insert(sessions_.end(), {.uuid = request.session});
  }
  if (std::ranges::find(session->paths, route, &ServerPath::route) != session->paths.end()) {
    return EEXIST;
  }
  if (session->paths.size() == kMaxPaths) return ECONNRESET;
  ServerPath::Owner& owner = *this;
  path = &session->paths.emplace_back(owner, reactor_, *session, geometry_, request, route);
  return 0;
}

void ServerSessions::join(ServerPath& path, const std::string& session_name) {
  ServerSession& session = path.session();
  if (!session.handler) {
    if (std::ranges::find(sessions_, session_name, &ServerSession::name) != sessions_.end()) {
      throw Error{EEXIST, "another session is called " + printable(session_name)};
    }
    try {
      session.handler = make_handler_(session_name);
    } catch (const std::exception& error) {
      throw Error{ECONNREFUSED, error.what()};
    }
    if (!session.handler) throw Error{ECONNREFUSED, "the session was given no handler"};
    session.name = session_name;
  }
  log(path, "is up");
}

// ---- The life of paths, and the order of their requests ----

void ServerSessions::turn(std::unique_lock<std::mutex>& lock, bool may_idle) {
  // While some paths are polled, the others are noticed only through the reactor.
  constexpr Duration kLookInterval = std::chrono::microseconds{100};

  ready_.erase(ready_.begin(), ready_.begin() + static_cast<std::ptrdiff_t>(next_ready_));
  next_ready_ = 0;
  const Instant now = Clock::now();
  bool is_busy = false;
  const bool found = poll_paths(now, is_busy);
  if (now >= next_heartbeat_) {
    send_heartbeats(now);
    listeners_.restore();
  }
  const std::size_t waiting = ready_.size();
  sweep();

  const bool is_idle = may_idle && !found && ready_.size() == waiting;
  if (is_idle && !is_busy) {
    reactor_.wait(lock, next_heartbeat_);
  } else if (now >= next_look_) {
    reactor_.wait(lock, now);
    next_look_ = now + kLookInterval;
  } else if (is_idle) {
    lock.unlock();
    sched_yield();
    lock.lock();
    spin_budget_.on_empty_round(now, Clock::now());
  }
}

bool ServerSessions::poll_paths(Instant now, bool& is_busy) {
  bool found = false;
  for (ServerSession& session : sessions_) {
    for (ServerPath& path : session.paths) {
      if (path.connections() == nullptr || path.connections()->is_armed()) continue;
      bool has_completions = path.poll(now);
      if (!has_completions && now - path.last_busy() >= spin_budget_.allowance(now)) {
        path.connections()->arm();
        while (path.poll(now)) has_completions = true;
      }
      found |= has_completions;
      is_busy |= !path.connections()->is_armed();
    }
  }
  return found;
}

void ServerSessions::send_heartbeats(Instant now) {
  constexpr Duration kConnectTimeout = std::chrono::seconds{30};
  for (ServerSession& session : sessions_) {
    const bool heard = std::ranges::any_of(session.paths, [](const ServerPath& path) {
      return path.state() == PathState::kConnected && path.connections()->heartbeats().was_heard();
    });
    for (ServerPath& path : session.paths) {
      if (path.state() == PathState::kConnected) {
        path.connections()->tick(now, options_.heartbeat, heard);
      } else if (path.state() == PathState::kConnecting && now - path.created() > kConnectTimeout) {
        path.connections()->fail({ETIMEDOUT, "the client did not finish connecting"});
      }
    }
  }
  next_heartbeat_ = now + options_.heartbeat.interval;
}

void ServerSessions::submit(const Job& job) {
  // A chunk is in one request at a time. So this is a resend, and the client has left that path.
  for (const ServerPath& other : job.path->session().paths) {
    if (other.connections() != nullptr && other.is_busy(job.chunk)) {
      other.connections()->fail({ECONNRESET, "the client has moved its requests to another path"});
    }
  }
  ready_.push_back(job);
}

std::optional<Job> ServerSessions::take_job() {
  while (has_job()) {
    const Job& job = ready_[next_ready_++];
    if (job.path->state() != PathState::kConnected) continue;
    ServerSession& session = job.path->session();
    const bool must_wait = std::ranges::any_of(session.paths, [](const ServerPath& path) {
      return path.running > 0 && path.state() == PathState::kDisconnected;
    });
    if (must_wait) {
      session.held.push_back(job);
    } else {
      ++job.path->running;
      return job;
    }
  }
  return std::nullopt;
}

void ServerSessions::finish(const Job& job) {
  ServerPath& path = *job.path;
  --path.running;
  if (path.state() != PathState::kConnected) return wake();
  path.respond(job);
  if (std::ranges::find(unflushed_, &path) == unflushed_.end()) unflushed_.push_back(&path);
}

void ServerSessions::flush() {
  if (unflushed_.empty()) return;
  const Instant now = Clock::now();
  for (ServerPath* const path : unflushed_) {
    path->flush(now);
    if (path->has_failed()) wake();
  }
  unflushed_.clear();
}

void ServerSessions::close_failed_paths(ServerSession& session) {
  for (ServerPath& path : session.paths) {
    if (!path.has_failed()) continue;
    log(path, std::string{"is closed: "} + path.connections()->failure()->what());
    path.close();
    const auto is_its = [&path](const Job& job) { return job.path == &path; };
    const auto waiting = ready_.begin() + static_cast<std::ptrdiff_t>(next_ready_);
    ready_.erase(std::remove_if(waiting, ready_.end(), is_its), ready_.end());
    std::erase_if(session.held, is_its);
    std::erase(unflushed_, &path);
  }
  const auto is_over = [](const ServerPath& path) {
    return !path.connections() && path.running == 0;
  };
  const std::size_t removed = session.paths.remove_if(is_over);
  if (removed > 0) {
    ready_.insert(ready_.end(), session.held.begin(), session.held.end());
    session.held.clear();
  }
}

void ServerSessions::sweep() {
  for (ServerSession& session : sessions_) close_failed_paths(session);
  sessions_.remove_if([](const ServerSession& session) { return session.paths.empty(); });
}

std::vector<SessionStatus> ServerSessions::status() const {
  std::vector<SessionStatus> statuses;
  for (const ServerSession& session : sessions_) {
    SessionStatus& status = statuses.emplace_back(SessionStatus{.name = session.name});
    for (const ServerPath& path : session.paths) status.paths.push_back(path.status());
  }
  return statuses;
}

void ServerSessions::log(const ServerPath& path, const std::string& news) const {
  if (!options_.log) return;
  const std::string& name = path.session().name;
  options_.log((name.empty() ? "" : "session " + printable(name) + ": ") + "path " +
               path.route().to_string() + " " + news);
}

}  // namespace softhca::rtrs
