#include "rtrs/client_session.hpp"

#include <sched.h>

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
  paths_.add(lock, route);
  if (slots_.empty()) {
    slots_ = std::vector<Slot>(context_.geometry.queue_depth);
    for (auto chunk = slots_.size(); chunk-- > 0;) free_chunks_.push_back(chunk);
  }
}

void ClientSession::remove_path(const Route& route) {
  Lock lock{mutex_};
  paths_.remove(lock, route);
}

std::vector<ClientPathStatus> ClientSession::paths() const {
  const Lock lock{mutex_};
  return paths_.status();
}

Policy ClientSession::policy() const {
  const Lock lock{mutex_};
  return context_.options.policy;
}

void ClientSession::set_policy(Policy policy) {
  const Lock lock{mutex_};
  context_.options.policy = policy;
}

void ClientSession::run() {
  // How soon we notice that the waiting threads have stopped polling.
  constexpr Duration kLookAgain = std::chrono::milliseconds{4};

  Lock lock{mutex_};
  while (!stopping_) {
    const ClientPaths::Polled polled = paths_.poll_all();
    const Instant now = Clock::now();
    Instant deadline = paths_.maintain(now);
    dispatch_queued();
    deadline = std::min(deadline, expire_requests(now));
    if (polled.has_other_poller) {
      deadline = std::min(deadline, now + kLookAgain);
    } else if (polled.found_completions) {
      deadline = now;
    }
    context_.reactor.wait(lock, deadline);
  }
}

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

void ClientSession::claim(std::span<const Submission> batch) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    DoneFlag& done = slots_[batch[i].request->chunk()].done;
    if (!done.is_set()) {
      for (const Submission& earlier : batch.first(i)) slots_[earlier.request->chunk()].done.set();
      throw Error{EBUSY, "the request is already under way"};
    }
    done.reset();
  }
}

void ClientSession::start(std::span<const Submission> batch) {
  claim(batch);
  Slot* newest = nullptr;
  for (const Submission& each : batch) {
    const std::uint32_t chunk = each.request->chunk();
    std::ranges::copy(each.message, &context_.buffer(chunk)[each.data_size]);
    Slot& slot = slots_[chunk];
    slot.request = {chunk, each.direction, static_cast<std::uint32_t>(each.data_size),
                    static_cast<std::uint16_t>(each.message.size())};
    slot.next_submitted = std::exchange(newest, &slot);
  }
  // They join the list in one step, so that no other thread can send only some of them.
  Slot& oldest = slots_[batch.front().request->chunk()];
  oldest.next_submitted = submitted_;
  while (!submitted_.compare_exchange_weak(oldest.next_submitted, newest)) {
  }
  // A thread that is polling sends them along with others, and saves us the wait for the lock.
  if (has_poller_) return;
  const Lock lock{mutex_};
  take_submitted();
}

void ClientSession::take_submitted() {
  if (submitted_ == nullptr) return;
  Slot* oldest = nullptr;
  for (Slot* slot = submitted_.exchange(nullptr); slot != nullptr;) {
    Slot* const older = slot->next_submitted;
    slot->next_submitted = oldest;
    oldest = slot;
    slot = older;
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
  paths_.flush();
  if (queued_ > 0) context_.reactor.wake();  // Those that found no path have a deadline now.
}

void ClientSession::dispatch(Slot& slot) {
  slot.member = paths_.choose();
  if (slot.member == nullptr) return;
  slot.state = Slot::State::kSent;
  --queued_;
  ClientPath& path = slot.member->path;
  ++path.counts.in_flight;
  path.send(slot.request);
}

void ClientSession::dispatch_queued() {
  if (queued_ == 0) return;
  for (Slot& slot : slots_) {
    if (slot.state == Slot::State::kQueued) dispatch(slot);
  }
  paths_.flush();
}

void ClientSession::take_response(ClientPath& path, std::uint32_t chunk, int error) {
  if (is_cancelled_) return;
  Slot* const slot = chunk < slots_.size() ? &slots_[chunk] : nullptr;
  if (slot == nullptr || slot->state != Slot::State::kSent || &slot->member->path != &path) {
    throw Error{EPROTO, "a response names a chunk that is not in use"};
  }
  path.counts.traffic.count(slot->request.direction, slot->request.data_size);
  finish(*slot, error);
}

void ClientSession::finish(Slot& slot, int error) {
  if (slot.state == Slot::State::kQueued) {
    --queued_;
  } else {
    paths_.note_request_ended(*slot.member);
  }
  slot.state = Slot::State::kIdle;
  slot.error = error;
  slot.done.set();
}

void ClientSession::requeue(ClientPaths::Member& member) {
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::kSent || slot.member != &member) continue;
    slot.state = Slot::State::kQueued;
    ++queued_;
    ++member.path.counts.failed_over;
  }
}

Instant ClientSession::expire_requests(Instant now) {
  Instant next = Instant::max();
  if (paths_.healthy_route() != nullptr) return next;
  for (Slot& slot : slots_) {
    if (slot.state == Slot::State::kIdle) continue;
    const Instant deadline =
        std::max(slot.started, paths_.last_heard()) + context_.options.no_path_timeout;
    if (now < deadline) {
      next = std::min(next, deadline);
    } else if (slot.state == Slot::State::kQueued) {
      finish(slot, ETIMEDOUT);
    } else if (slot.member->fence) {
      slot.member->has_orphans = true;
      finish(slot, ETIMEDOUT);
    }
  }
  return next;
}

int ClientSession::wait(std::uint32_t chunk) {
  Slot& slot = slots_[chunk];
  while (!slot.done.is_set()) {
    const bool is_our_turn = !has_poller_.exchange(true);
    if (is_our_turn) poll_for(slot);
    slot.done.sleep([&] { return is_our_turn || has_poller_; });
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
       !slot.done.is_set() && now - last_found < spin_budget_.allowance(now);) {
    take_submitted();
    if (paths_.poll_busy()) {
      now = Clock::now();
      last_found = now;
      continue;
    }
    lock.unlock();
    sched_yield();
    lock.lock();
    const Instant start = std::exchange(now, Clock::now());
    spin_budget_.on_empty_round(start, now);
  }
  has_poller_ = false;
  take_submitted();

  if (slot.done.is_set()) {
    for (Slot& successor : slots_) {
      if (has_poller_ || successor.done.wake()) break;
    }
    return;
  }
  paths_.stop_polling();
}

}  // namespace softhca::rtrs
