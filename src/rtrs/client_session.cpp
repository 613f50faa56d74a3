// The paths of a session: adding, removing, watching and failing over.
#include "rtrs/client_session.hpp"

#include "rtrs/checks.hpp"

namespace softhca::rtrs {
namespace {

ClientOptions checked(ClientOptions options) {
  check_session_name(options.session_name);
  if (options.max_requests == 0) throw Error{EINVAL, "max_requests must be at least 1"};
  if (options.connections == 0 || options.connections >= kMaxConnections) {
    throw Error{EINVAL, "a path must have from 1 to 4095 connections for requests"};
  }
  if (options.paths.empty()) throw Error{EINVAL, "a session needs at least one path"};
  check_heartbeat(options.heartbeat);
  return options;
}

}  // namespace

ClientSession::ClientSession(ClientOptions options) : context_{checked(std::move(options))} {
  context_.on_response = std::bind_front(&ClientSession::take_response, this);
  thread_ = start_thread("rtrs-client", [this] { run(); });
}

ClientSession::~ClientSession() {
  {
    const Lock lock{mutex_};
    stopping_ = true;
  }
  context_.reactor.wake();
  thread_.join();
}

void ClientSession::add_path(const Route& route) {
  Lock lock{mutex_};
  const std::string refusal = "cannot connect to " + route.destination.to_string() +
                              (route.source ? " from " + route.source->to_string() : "") + ": ";
  if (members_.size() == kMaxPaths)
    throw Error{ENOSPC, refusal + "a session has at most 128 paths"};
  for (const Member& other : members_) {
    if (other.path.route() == route) throw Error{EEXIST, refusal + "the session has that path"};
  }

  const auto member = members_.emplace(members_.end(), context_, route);
  context_.reactor.wake();
  paths_changed_.wait(lock,
                      [&] { return member->is_leaving || member->path.has_ever_connected(); });
  if (member->is_leaving) {
    const Error error = member->path.last_error();
    members_.erase(member);
    throw Error{error.code(), refusal + error.what()};
  }
  member->is_settled = true;

  if (slots_.empty()) {
    slots_ = std::vector<Slot>(context_.geometry.queue_depth);
    for (auto chunk = slots_.size(); chunk-- > 0;) free_chunks_.push_back(chunk);
  }
}

ClientSession::Member& ClientSession::find(const Route& route) {
  std::vector<Member*> matches;
  std::size_t staying = 0;
  for (Member& member : members_) {
    if (!member.is_settled || member.is_leaving) continue;
    ++staying;
    const Route& own = member.path.route();
    if (own.destination == route.destination && (!route.source || own.source == route.source)) {
      matches.push_back(&member);
    }
  }
  const std::string name = route.to_string();
  if (matches.empty()) throw Error{ENOENT, "the session has no path " + name};
  if (matches.size() > 1) throw Error{EINVAL, "several paths lead to " + name + "; name a source"};
  if (staying == 1) throw Error{EBUSY, name + " is the session's last path; add another first"};
  return *matches.front();
}

void ClientSession::remove_path(const Route& route) {
  Lock lock{mutex_};
  Member& member = find(route);
  member.is_leaving = true;
  // A path that is down goes at once, though the session's thread may still have to fence it.
  paths_changed_.wait(
      lock, [&] { return member.path.counts.in_flight == 0 || member.path.link() == nullptr; });
  log(member, "removed");
  member.is_removed = true;
  drop_removed_paths();
}

void ClientSession::drop_removed_paths() {
  members_.remove_if([](const Member& member) { return member.is_removed && !member.fence; });
}

Policy ClientSession::policy() const {
  const Lock lock{mutex_};
  return context_.options.policy;
}

void ClientSession::set_policy(Policy policy) {
  const Lock lock{mutex_};
  context_.options.policy = policy;
}

std::vector<ClientPathStatus> ClientSession::paths() const {
  const Lock lock{mutex_};
  std::vector<ClientPathStatus> statuses;
  for (const Member& member : members_) {
    if (!member.is_removed) statuses.push_back(member.path.status());
  }
  return statuses;
}

void ClientSession::run() {
  // How soon we notice that the waiting threads have stopped polling.
  constexpr Duration kLookAgain = std::chrono::milliseconds{4};

  Lock lock{mutex_};
  while (!stopping_) {
    bool found = false;
    bool is_polled = false;
    for (Member& member : members_) {
      if (member.path.link() == nullptr) continue;
      // An event for every completion would only slow down the thread that is polling.
      if (std::exchange(member.was_polled, false)) {
        is_polled = true;
      } else {
        member.path.link()->arm();
      }
      found |= member.path.poll();
    }
    const Instant now = Clock::now();
    Instant deadline = maintain(now);
    if (is_polled) deadline = std::min(deadline, now + kLookAgain);
    context_.reactor.wait(lock, found && !is_polled ? now : deadline);
  }
}

Instant ClientSession::maintain(Instant now) {
  if (now >= next_beat_) beat(now);
  Instant deadline = next_beat_;
  for (Member& member : members_) {
    advance(member, now);
    if (!member.is_leaving) deadline = std::min(deadline, member.path.deadline());
  }
  for (Member& member : members_) {
    if (!member.fence) continue;
    if (member.fence->advance(now, healthy_route(), context_.options.connect_timeout)) {
      take_back_requests(member);
    } else {
      deadline = std::min(deadline, member.fence->deadline());
    }
  }
  drop_removed_paths();
  dispatch_queued();
  return std::min(deadline, expire_requests(now));
}

void ClientSession::advance(Member& member, Instant now) {
  ClientPath& path = member.path;
  if (member.is_leaving && path.link() == nullptr) return;
  // While a path is up, a server that does not know the session is another server.
  switch (path.advance(now, healthy_route() == nullptr)) {
    case ClientPath::Change::kNone: return;
    case ClientPath::Change::kConnected:
      ++epoch_;
      last_heard_ = now;
      path.link()->tick(now, context_.options.heartbeat, true);
      // No server accepts a path while it still has its former self.
      take_back_requests(member);
      if (path.counts.reconnects > 0) log(member, "is up again");
      break;
    case ClientPath::Change::kLost:
      if (path.counts.in_flight > 0) member.fence.emplace(context_.reactor, path.inquiry());
      log(member, std::string{"is down: "} + path.last_error().what());
      break;
    case ClientPath::Change::kAttemptFailed:
      if (!path.has_ever_connected()) member.is_leaving = true;
  }
  paths_changed_.notify_all();
}

void ClientSession::beat(Instant now) {
  const Heartbeat& timing = context_.options.heartbeat;
  const bool heard = std::ranges::any_of(members_, [](const Member& member) {
    return member.path.is_connected() && member.path.link()->pulse().was_heard();
  });
  if (heard) last_heard_ = now;
  for (Member& member : members_) {
    if (member.path.is_connected()) member.path.link()->tick(now, timing, heard);
  }
  next_beat_ = now + timing.interval;
}

const Route* ClientSession::healthy_route() const {
  for (const Member& member : members_) {
    if (member.path.is_connected()) return &member.path.route();
  }
  return nullptr;
}

void ClientSession::log(const Member& member, const std::string& news) const {
  if (context_.options.log) {
    context_.options.log("path " + member.path.route().to_string() + " " + news);
  }
}

}  // namespace softhca::rtrs
