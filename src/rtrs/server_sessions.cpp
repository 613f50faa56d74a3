// The life of the paths that have been admitted, and the order of their requests.
#include "rtrs/server_sessions.hpp"

#include <sched.h>

namespace softhca::rtrs {

void ServerSessions::turn(std::unique_lock<std::mutex>& lock, bool may_idle) {
  // While some paths are polled, the others are noticed only through the reactor.
  constexpr Duration kLookInterval = std::chrono::microseconds{100};

  ready_.erase(ready_.begin(), ready_.begin() + static_cast<std::ptrdiff_t>(next_ready_));
  next_ready_ = 0;
  const Instant now = Clock::now();
  bool is_busy = false;
  const bool found = poll_paths(now, is_busy);
  if (now >= next_beat_) beat(now);
  const std::size_t waiting = ready_.size();
  sweep();

  const bool is_idle = may_idle && !found && ready_.size() == waiting;
  if (is_idle && !is_busy) {
    reactor_.wait(lock, next_beat_);
  } else if (now >= next_look_) {
    reactor_.wait(lock, now);
    next_look_ = now + kLookInterval;
  } else if (is_idle) {
    lock.unlock();
    sched_yield();
    lock.lock();
    spinner_.on_empty_round(now, Clock::now());
  }
}

bool ServerSessions::poll_paths(Instant now, bool& is_busy) {
  bool found = false;
  for (ServerSession& session : sessions_) {
    for (ServerPath& path : session.paths) {
      if (path.link() == nullptr || path.link()->is_armed()) continue;
      bool has_completions = path.poll(now);
      if (!has_completions && now - path.last_busy() >= spinner_.allowance(now)) {
        path.link()->arm();
        while (path.poll(now)) has_completions = true;
      }
      found |= has_completions;
      is_busy |= !path.link()->is_armed();
    }
  }
  return found;
}

void ServerSessions::beat(Instant now) {
  constexpr Duration kConnectTimeout = std::chrono::seconds{30};
  for (ServerSession& session : sessions_) {
    const bool heard = std::ranges::any_of(session.paths, [](const ServerPath& path) {
      return path.state() == PathState::kConnected && path.link()->pulse().was_heard();
    });
    for (ServerPath& path : session.paths) {
      if (path.state() == PathState::kConnected) {
        path.link()->tick(now, options_.heartbeat, heard);
      } else if (path.state() == PathState::kConnecting && now - path.created() > kConnectTimeout) {
        path.link()->fail({ETIMEDOUT, "the client did not finish connecting"});
      }
    }
  }
  next_beat_ = now + options_.heartbeat.interval;
}

void ServerSessions::submit(const Job& job) {
  // A chunk is in one request at a time. So this is a resend, and the client has left that path.
  for (const ServerPath& other : job.path->session().paths) {
    if (other.link() != nullptr && other.is_busy(job.chunk)) {
      other.link()->fail({ECONNRESET, "the client has moved its requests to another path"});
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
    log(path, std::string{"is closed: "} + path.link()->failure()->what());
    path.close();
    const auto is_its = [&path](const Job& job) { return job.path == &path; };
    const auto waiting = ready_.begin() + static_cast<std::ptrdiff_t>(next_ready_);
    ready_.erase(std::remove_if(waiting, ready_.end(), is_its), ready_.end());
    std::erase_if(session.held, is_its);
    std::erase(unflushed_, &path);
  }
  const auto is_over = [](const ServerPath& path) { return !path.link() && path.running == 0; };
  if (session.paths.remove_if(is_over) > 0) {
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
