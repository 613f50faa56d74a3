#include "rtrs/client_paths.hpp"

namespace softhca::rtrs {

void ClientPaths::add(Lock& lock, const Route& route) {
  const std::string refusal = "cannot connect to " + route.destination.to_string() +
                              (route.source ? " from " + route.source->to_string() : "") + ": ";
  if (members_.size() == kMaxPaths)
    throw Error{ENOSPC, refusal + "a session has at most 128 paths"};
  for (const Member& other : members_) {
    if (other.path.route() == route) throw Error{EEXIST, refusal + "the session has that path"};
  }

  const auto member = members_.emplace(members_.end(), context_, route);
  context_.reactor.wake();
  changed_.wait(lock, [&] { return member->is_leaving || member->path.has_ever_connected(); });
  if (member->is_leaving) {
    const Error error = member->path.last_error();
    members_.erase(member);
    throw Error{error.code(), refusal + error.what()};
  }
  member->is_settled = true;
}

ClientPaths::Member& ClientPaths::find(const Route& route) {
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

void ClientPaths::remove(Lock& lock, const Route& route) {
  Member& member = find(route);
  member.is_leaving = true;
  // A path that is down goes at once, though the session's thread may still have to fence it.
  changed_.wait(lock, [&] {
    return member.path.counts.in_flight == 0 || member.path.connections() == nullptr;
  });
  log(member, "removed");
  member.is_removed = true;
  drop_removed();
}

void ClientPaths::drop_removed() {
  members_.remove_if([](const Member& member) { return member.is_removed && !member.fence; });
}

std::vector<ClientPathStatus> ClientPaths::status() const {
  std::vector<ClientPathStatus> statuses;
  for (const Member& member : members_) {
    if (!member.is_removed) statuses.push_back(member.path.status());
  }
  return statuses;
}

Instant ClientPaths::maintain(Instant now) {
  if (now >= next_heartbeat_) send_heartbeats(now);
  Instant deadline = next_heartbeat_;
  for (Member& member : members_) {
    advance(member, now);
    if (!member.is_leaving) deadline = std::min(deadline, member.path.deadline());
  }
  for (Member& member : members_) {
    if (!member.fence) continue;
    // No server accepts a path while it still has its former self. The attempt may yet stall, and
    // Linux's server turns every inquiry away until it has ended.
    const bool is_gone =
        member.path.is_accepted() ||
        member.fence->advance(now, healthy_route(), context_.options.connect_timeout);
    if (is_gone) {
      lift_fence(member);
    } else {
      deadline = std::min(deadline, member.fence->deadline());
    }
  }
  drop_removed();
  return deadline;
}

void ClientPaths::advance(Member& member, Instant now) {
  ClientPath& path = member.path;
  if (member.is_leaving && path.connections() == nullptr) return;
  // While a path is up, a server that does not know the session is another server.
  switch (path.advance(now, healthy_route() == nullptr)) {
    case ClientPath::Change::kNone: return;
    case ClientPath::Change::kConnected:
      ++epoch_;
      last_heard_ = now;
      path.connections()->tick(now, context_.options.heartbeat, true);
      if (path.counts.reconnects > 0) log(member, "is up again");
      break;
    case ClientPath::Change::kLost:
      if (path.counts.in_flight > 0) member.fence.emplace(context_.reactor, path.inquiry());
      log(member, std::string{"is down: "} + path.last_error().what());
      break;
    case ClientPath::Change::kAttemptFailed:
      if (!path.has_ever_connected()) member.is_leaving = true;
  }
  changed_.notify_all();
}

void ClientPaths::lift_fence(Member& member) {
  member.fence.reset();
  member.has_orphans = false;
  requeue_(member);
  member.path.counts.in_flight = 0;
  changed_.notify_all();
}

void ClientPaths::send_heartbeats(Instant now) {
  const Heartbeat& timing = context_.options.heartbeat;
  const bool heard = std::ranges::any_of(members_, [](const Member& member) {
    return member.path.is_connected() && member.path.connections()->heartbeats().was_heard();
  });
  if (heard) last_heard_ = now;
  for (Member& member : members_) {
    if (member.path.is_connected()) member.path.connections()->tick(now, timing, heard);
  }
  next_heartbeat_ = now + timing.interval;
}

ClientPaths::Member* ClientPaths::choose() {
  candidates_.clear();
  usable_.clear();
  for (Member& member : members_) {
    if (member.has_orphans) return nullptr;
    if (member.is_leaving || !member.path.is_connected()) continue;
    candidates_.push_back(
        {member.path.counts.in_flight, member.path.connections()->heartbeats().latency()});
    usable_.push_back(&member);
  }
  if (usable_.empty()) return nullptr;
  return usable_[choose_path(context_.options.policy, candidates_, turn_++)];
}

void ClientPaths::flush() {
  for (Member& member : members_) {
    ConnectionSet* const connections = member.path.connections();
    if (connections == nullptr || member.path.counts.in_flight == 0) continue;
    member.path.flush();
    if (connections->failure()) context_.reactor.wake();
  }
}

void ClientPaths::note_request_ended(Member& member) {
  --member.path.counts.in_flight;
  if (member.path.counts.in_flight == 0 && member.is_leaving) changed_.notify_all();
}

ClientPaths::Polled ClientPaths::poll_all() {
  Polled polled;
  for (Member& member : members_) {
    if (member.path.connections() == nullptr) continue;
    // An event for every completion would only slow down the thread that is polling.
    if (!member.was_polled) member.path.connections()->arm();
    polled.has_other_poller |= member.was_polled;
    member.was_polled = false;
    polled.found_completions |= member.path.poll();
  }
  return polled;
}

bool ClientPaths::poll_busy() {
  bool found = false;
  for (Member& member : members_) {
    if (member.path.counts.in_flight == 0 || !member.path.is_connected()) continue;
    member.was_polled = true;
    found |= member.path.poll();
    if (!member.path.is_connected()) context_.reactor.wake();
  }
  return found;
}

void ClientPaths::stop_polling() {
  for (Member& member : members_) {
    if (member.path.connections() != nullptr) member.path.connections()->arm();
  }
  while (poll_busy()) {
  }
  for (Member& member : members_) member.was_polled = false;
}

const Route* ClientPaths::healthy_route() const {
  for (const Member& member : members_) {
    if (member.path.is_connected()) return &member.path.route();
  }
  return nullptr;
}

void ClientPaths::log(const Member& member, const std::string& news) const {
  if (context_.options.log) {
    context_.options.log("path " + member.path.route().to_string() + " " + news);
  }
}

}  // namespace softhca::rtrs
