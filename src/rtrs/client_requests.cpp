// The life of a request, from a free chunk to its response.
#include <sched.h>

#include "rtrs/client_session.hpp"

namespace softhca::rtrs {

std::optional<std::uint32_t> ClientSession::acquire(bool may_wait) {
  Lock lock{free_chunks_mutex_};
  if (may_wait) chunk_freed_.wait(lock, [this] { return !free_chunks_.empty(); });
  if (free_chunks_.empty()) return std::nullopt;
  // The chunk that was used last is the likeliest to be in the caches, at both ends.
  const std::uint32_t chunk = free_chunks_.back();
  free_chunks_.pop_back();
  return chunk;
}

void ClientSession::release(std::uint32_t chunk) {
  wait(chunk);
  slots_[chunk].error = 0;
  const Lock lock{free_chunks_mutex_};
  free_chunks_.push_back(chunk);
  chunk_freed_.notify_one();
}

void ClientSession::start(const Outgoing& request, Bytes message) {
  Slot& slot = slots_[request.chunk];
  if (!slot.completion.is_done()) throw Error{EBUSY, "the request is already under way"};
  std::ranges::copy(message, &context_.buffer(request.chunk)[request.data_size]);
  slot.request = request;
  slot.completion.reset();
  slot.next_submitted = submitted_;
  while (!submitted_.compare_exchange_weak(slot.next_submitted, &slot)) {
  }
  // A thread that is polling sends it along with others, and saves us the wait for the lock.
  if (has_poller_) return;
  const Lock lock{mutex_};
  take_submitted();
}

void ClientSession::take_submitted() {
  if (submitted_ == nullptr) return;
  Slot* oldest = nullptr;
  for (Slot* slot = submitted_.exchange(nullptr); slot != nullptr;) {
    oldest = std::exchange(slot, std::exchange(slot->next_submitted, oldest));
  }
  const Instant now = Clock::now();
  while (oldest != nullptr) {
    Slot& slot = *std::exchange(oldest, oldest->next_submitted);
    slot.started = now;
    slot.state = Slot::State::kQueued;
    ++queued_;
    if (is_cancelled_) {
      finish(slot, ECANCELED);
    } else {
      dispatch(slot);
    }
  }
  flush_paths();
  if (queued_ > 0) context_.reactor.wake();  // Those that found no path have a deadline now.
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
}

void ClientSession::flush_paths() {
  for (Member& member : members_) {
    Link* const link = member.path.link();
    if (link == nullptr || member.path.counts.in_flight == 0) continue;
    member.path.flush();
    if (link->failure()) context_.reactor.wake();
  }
}

void ClientSession::dispatch_queued() {
  if (queued_ == 0) return;
  for (Slot& slot : slots_) {
    if (slot.state == Slot::State::kQueued) dispatch(slot);
  }
  flush_paths();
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
  slot.completion.set_done();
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
  Slot& slot = slots_[chunk];
  while (!slot.completion.is_done()) {
    const bool is_our_turn = !has_poller_.exchange(true);
    if (is_our_turn) poll_for(slot);
    slot.completion.sleep([&] { return is_our_turn || has_poller_; });
  }
  return slot.error;
}

void ClientSession::cancel() {
  const Lock lock{mutex_};
  is_cancelled_ = true;
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::kIdle) finish(slot, ECANCELED);
  }
}

void ClientSession::poll_for(const Slot& slot) {
  Lock lock{mutex_};
  Instant now = Clock::now();
  for (Instant last_found = now;
       !slot.completion.is_done() && now - last_found < spinner_.allowance(now);) {
    take_submitted();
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
  take_submitted();

  if (slot.completion.is_done()) {
    for (Slot& successor : slots_) {
      if (has_poller_ || successor.completion.rouse()) break;
    }
    return;
  }
  // From here on the session's thread takes the completions.
  for (Member& member : members_) {
    if (Link* const link = member.path.link()) link->arm();
  }
  while (poll_busy_paths()) {
  }
  for (Member& member : members_) member.was_polled = false;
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
