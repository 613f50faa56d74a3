#include "runtime/progress/waiter.hpp"

#include "os/clock.hpp"

namespace softhca::runtime {

using progress::this_thread;

constinit thread_local Waiter Waiter::instance;

bool Waiter::attend(DataPath& path, DeviceShard& shard) {
  Waiter& self = instance;
  if (self.generation_ != fork_generation()) {
    self = {};
    self.generation_ = fork_generation();
  }
  if (shard.activity().expects_back(this_thread())) return true;
  const bool is_known = std::ranges::find(self.shards(), &shard) != self.shards().end();
  if (!is_known && self.count_ != self.shards_.size()) {
    self.path_ = &path;
    self.shards_[self.count_] = &shard;
    ++self.count_;
  }
  return false;
}

void Waiter::begin() {
  guard_this_thread();
  const Instant time = now();
  machine_.begin_wait(time);
  // The program's descriptors may be ready already, so this round asks for no doorbell.
  if (serve(false, time)) machine_.advance({.has_moved = true}, time);
}

Waiter::Sleep Waiter::prepare_to_sleep() {
  if (socket_ == nullptr) socket_ = WaiterSocket::take_next();
  // Packets may come without end, and the caller has its deadline and descriptors to look at.
  for (bool is_settling = true; is_settling;)
    is_settling = !make_round() && machine_.asks_for_doorbells();
  if (!machine_.sleeps()) return {};

  for (DeviceShard* shard : shards()) shard->activity().on_sleep();
  return {next_timer_,
          {{{.fd = socket_ != nullptr ? socket_->descriptor() : -1, .events = POLLIN},
            {.fd = uses_network_ ? path_->udp().descriptor() : -1, .events = POLLIN}}}};
}

bool Waiter::wake_up(const Sleep& sleep) {
  if (!machine_.sleeps()) return false;
  for (DeviceShard* shard : shards()) shard->activity().on_waking();
  if (sleep.descriptors.front().revents != 0) socket_->acknowledge();
  return make_round();
}

/// The doorbells of a shard that threads share are those of the last to sleep, which may have been
/// this one.
void Waiter::end() {
  for (DeviceShard* shard : shards()) {
    if (!shard->activity().has_sleeper()) continue;
    const std::scoped_lock lock{*shard};
    path_->leave(*shard);
  }
}

void Waiter::spin_for(const std::atomic<bool>& has_event) {
  begin();
  while (!has_event && machine_.state() == progress::ProgressMachine::State::kSpinning)
    make_round();
  if (has_event) return end();
  for (DeviceShard* shard : shards()) {
    if (shard->activity().has_poller_but(this_thread())) continue;
    const std::scoped_lock lock{*shard};
    shard->wake_idle_readers(now(), Duration{});
    path_->leave(*shard);
  }
}

void Waiter::on_event() { machine_.advance({.has_moved = true}, now()); }

void Waiter::stand_down() {
  bool was_expected = false;
  for (DeviceShard* shard : shards()) {
    if (!shard->activity().expects_back(this_thread())) continue;
    shard->activity().on_leaving();
    was_expected = true;
  }
  if (was_expected) path_->progress().wake();
}

bool Waiter::make_round() {
  const bool is_spinning = machine_.state() == progress::ProgressMachine::State::kSpinning;
  const bool has_moved =
      (is_spinning && serve_briefly()) || serve(machine_.asks_for_doorbells(), now());
  machine_.advance({.has_moved = has_moved}, now());
  return has_moved;
}

bool Waiter::serve(bool is_settling, Instant time) {
  bool has_moved = false;
  uses_network_ = false;
  next_timer_ = kNever;
  for (DeviceShard* shard : shards()) {
    // A poller raises our events too, and we would only fight it for the shard.
    if (shard->activity().has_poller_but(this_thread())) continue;
    const std::scoped_lock lock{*shard};
    shard->activity().on_wait(this_thread());
    if (is_settling && socket_ != nullptr) shard->request_doorbells(socket_->doorbell());
    has_moved |= shard->serve();
    shard->advance(time);
    // We cannot do this later, and are about to leave a core free.
    if (is_settling) shard->wake_idle_readers(time, Duration{});
    if (is_settling && socket_ == nullptr) path_->leave(*shard);
    uses_network_ |= shard->uses_network();
    next_timer_ = std::min(next_timer_, shard->core().deadline());
  }
  if (uses_network_) has_moved |= path_->udp().receive();
  if (has_moved) path_->progress().unpark();
  return has_moved;
}

/// Looks at the rings alone, for about as long as the caller's look at its descriptors takes.
bool Waiter::serve_briefly() {
  constexpr std::size_t kLooks = 32;
  for (std::size_t look = 0; look < kLooks; ++look) {
    DeviceShard& shard = *shards_[look % count_];
    if (shard.uses_network() || shard.is_wanted() || shard.activity().has_poller_but(this_thread()))
      continue;
    const std::scoped_lock lock{shard};
    shard.activity().on_wait(this_thread());
    if (!shard.serve()) continue;
    path_->progress().unpark();
    return true;
  }
  return false;
}

}  // namespace softhca::runtime
