// The life of a request, from a free chunk to its response.
#include <sched.h>

#include "rtrs/client_session.hpp"

namespace softhca::rtrs {

std::optional<std::uint32_t> ClientSession::acquire(bool may_wait) {
  Lock lock{mutex_};
  if (may_wait) chunk_freed_.wait(lock, [this] { return !free_chunks_.empty(); });
  if (free_chunks_.empty()) return std::nullopt;
  // The chunk that was used last is the likeliest to be in the caches, at both ends.
  const std::uint32_t chunk = free_chunks_.back();
  free_chunks_.pop_back();
  return chunk;
}

void ClientSession::release(std::uint32_t chunk) {
  Lock lock{mutex_};
  wait_locked(lock, slots_[chunk]);
  slots_[chunk].error = 0;
  free_chunks_.push_back(chunk);
  chunk_freed_.notify_one();
}

void ClientSession::start(const Outgoing& request, Bytes message) {
  const Lock lock{mutex_};
  Slot& slot = slots_[request.chunk];
  if (slot.state != Slot::State::kIdle) throw Error{EBUSY, "the request is already under way"};
  std::ranges::copy(message, &context_.buffer(request.chunk)[request.data_size]);
  slot.request = request;
  slot.started = Clock::now();
  slot.state = Slot::State::kQueued;
  ++queued_;
  if (is_cancelled_) return finish(slot, ECANCELED);
  dispatch(slot);
  if (slot.state == Slot::State::kQueued) context_.reactor.wake();  // It has a deadline now.
}

void ClientSession::dispatch(Slot& slot) {
  candidates_.clear();
  carriers_.clear();
  for (Member& member : members_) {
    if (member.has_orphans) return;
    if (member.is_leaving || !member.path.is_connected()) continue;
    candidates_.push_back({member.path.counts.in_flight, member.path.link()->pulse().latency()});
    carriers_.push_back(&member);
  }
  if (carriers_.empty()) return;

  slot.carrier = carriers_[choose_path(context_.options.policy, candidates_, turn_++)];
  slot.state = Slot::State::kSent;
  --queued_;
  ClientPath& path = slot.carrier->path;
  ++path.counts.in_flight;
  path.send(slot.request);
  if (!path.is_connected()) context_.reactor.wake();
}

void ClientSession::dispatch_queued() {
  if (queued_ == 0) return;
  for (Slot& slot : slots_) {
    if (slot.state == Slot::State::kQueued) dispatch(slot);
  }
}

void ClientSession::take_response(ClientPath& path, std::uint32_t chunk, int error) {
  if (is_cancelled_) return;
  Slot* const slot = chunk < slots_.size() ? &slots_[chunk] : nullptr;
  if (slot == nullptr || slot->state != Slot::State::kSent || &slot->carrier->path != &path) {
    throw Error{EPROTO, "a response names a chunk that is not in use"};
  }
  path.counts.traffic.count(slot->request.direction, slot->request.data_size);
  finish(*slot, error);
}

void ClientSession::finish(Slot& slot, int error) {
  if (slot.state == Slot::State::kQueued) {
    --queued_;
  } else if (--slot.carrier->path.counts.in_flight == 0 && slot.carrier->is_leaving) {
    paths_changed_.notify_all();
  }
  slot.state = Slot::State::kIdle;
  slot.error = error;
  if (std::exchange(slot.is_sleeping, false)) {
    --sleepers_;
    slot.finished.notify_one();
  }
}

void ClientSession::take_back_requests(Member& member) {
  member.fence.reset();
  member.has_orphans = false;
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::kSent || slot.carrier != &member) continue;
    slot.state = Slot::State::kQueued;
    ++queued_;
    ++member.path.counts.failed_over;
  }
  member.path.counts.in_flight = 0;
  paths_changed_.notify_all();
}

Instant ClientSession::expire_requests(Instant now) {
  Instant next = Instant::max();
  if (healthy_route() != nullptr) return next;
  for (Slot& slot : slots_) {
    if (slot.state == Slot::State::kIdle) continue;
    const Instant deadline = std::max(slot.started, last_heard_) + context_.options.no_path_timeout;
    if (now < deadline) {
      next = std::min(next, deadline);
    } else if (slot.state == Slot::State::kQueued) {
      finish(slot, ETIMEDOUT);
    } else if (slot.carrier->fence) {
      slot.carrier->has_orphans = true;
      finish(slot, ETIMEDOUT);
    }
  }
  return next;
}

int ClientSession::wait(std::uint32_t chunk) {
  Lock lock{mutex_};
  wait_locked(lock, slots_[chunk]);
  return slots_[chunk].error;
}

void ClientSession::cancel() {
  const Lock lock{mutex_};
  is_cancelled_ = true;
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::kIdle) finish(slot, ECANCELED);
  }
}

void ClientSession::wait_locked(Lock& lock, Slot& slot) {
  while (slot.state != Slot::State::kIdle) {
    if (!has_poller_) poll_for(lock, slot);
    if (slot.state == Slot::State::kIdle) break;
    slot.is_sleeping = true;
    ++sleepers_;
    slot.finished.wait(lock, [&slot] { return !slot.is_sleeping; });
  }
}

void ClientSession::poll_for(Lock& lock, const Slot& slot) {
  has_poller_ = true;
  Instant now = Clock::now();
  for (Instant last_found = now;
       slot.state != Slot::State::kIdle && now - last_found < spinner_.allowance(now);) {
    if (poll_busy_paths()) {
      last_found = now = Clock::now();
      continue;
    }
    lock.unlock();
    sched_yield();
    lock.lock();
    const Instant start = std::exchange(now, Clock::now());
    spinner_.on_empty_round(start, now);
  }
  has_poller_ = false;

  if (slot.state != Slot::State::kIdle) {
    // From here on the session's thread takes the completions.
    for (Member& member : members_) {
      if (Link* const link = member.path.link()) link->arm();
    }
    while (poll_busy_paths()) {
    }
    for (Member& member : members_) member.was_polled = false;
  } else if (sleepers_ > 0) {
    Slot& successor = *std::ranges::find(slots_, true, &Slot::is_sleeping);
    successor.is_sleeping = false;
    --sleepers_;
    successor.finished.notify_one();
  }
}

bool ClientSession::poll_busy_paths() {
  bool found = false;
  for (Member& member : members_) {
    if (member.path.counts.in_flight == 0 || !member.path.is_connected()) continue;
    member.was_polled = true;
    found |= member.path.poll();
    if (!member.path.is_connected()) context_.reactor.wake();
  }
  return found;
}

}  // namespace softhca::rtrs
