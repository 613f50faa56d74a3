#include "cli/switch/switch_loop.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "os/clock.hpp"

namespace softhca::cli {
namespace {

/// Waking for every frame would take the processor from the hosts.
constexpr Duration kLeastTimeBetweenPasses = 100us;
constexpr std::size_t kMostFramesInPass = 512;
constexpr Duration kPacePeriod = 100ms;

unsigned usable_processors() {
  cpu_set_t set;
  return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
}

Duration thread_processor_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec};
}

/// The hosts' programs poll. From Linux 6.12 a thread that asks for short turns need not wait for
/// the end of theirs, and that takes no privilege.
void ask_to_wake_promptly() {
  prctl(PR_SET_TIMERSLACK, 1000UL);
  if (sched_getscheduler(0) != SCHED_OTHER) return;
  // The kernel's sched_attr, which older C libraries lack.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{.size = sizeof attributes,
               .policy = SCHED_OTHER,
               .nice = getpriority(PRIO_PROCESS, 0),
               .runtime = Duration{200us}.count()};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/// Returns whether the first descriptor is readable.
bool poll_until(std::span<pollfd> descriptors, Instant deadline) {
  const Duration left = std::clamp<Duration>(deadline - now(), 0ns, 1h);
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = (left % 1s).count()};
  return ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr) > 0 &&
         descriptors[0].revents != 0;
}

}  // namespace

SwitchLoop::SwitchLoop(FrameSocket socket, const sim::RailSettings& settings,
                       const std::vector<SwitchedRail>& rails)
    : socket_{std::move(socket)}, pace_{settings, usable_processors()} {
  for (const SwitchedRail& rail : rails) {
    auto output = [this, interfaces = rail.interfaces](std::uint32_t port,
                                                       std::vector<std::uint8_t> frame) {
      outgoing_.push_back({interfaces[port], std::move(frame)});
      due_.push_back(scheduler_.now());
    };
    sim::Rail::Config config = rail.config;
    config.prefix_size = FrameSocket::kPrefixSize;
    sim::Rail& made =
        rails_.emplace_back(scheduler_, settings, std::move(config), std::move(output));
    for (std::uint32_t port = 0; port < rail.interfaces.size(); ++port) {
      port_at_interface_[rail.interfaces[port]] = {&made, port};
    }
  }
}

void SwitchLoop::run(int stop, LoadMeter& meter) {
  ask_to_wake_promptly();
  period_start_ = now();
  processor_time_ = thread_processor_time();
  for (bool goes_on = true; goes_on;) {
    const Instant start = now();
    if (start - period_start_ >= kPacePeriod) end_period(meter);
    goes_on = wait(start, make_pass(), stop);
  }
  end_period(meter);
}

bool SwitchLoop::make_pass() {
  ++passes_;
  const Instant start = now();
  const bool is_all =
      socket_.read(kMostFramesInPass, [&](unsigned interface, Instant arrival, Bytes frame) {
        const auto port = port_at_interface_.find(interface);
        if (port == port_at_interface_.end()) return;
        scheduler_.run_until(std::min(arrival, start));
        port->second.rail->send(port->second.number, frame);
      });
  if (is_all) scheduler_.run_until(start);

  socket_.write(outgoing_);
  const Instant written = now();
  for (std::size_t i = 0; i < outgoing_.size(); ++i) {
    pace_.count_frame(outgoing_[i].prefixed_frame.size(), written - due_[i]);
  }
  outgoing_.clear();
  due_.clear();
  return is_all;
}

bool SwitchLoop::wait(Instant last_pass, bool has_caught_up, int stop) const {
  std::array<pollfd, 2> descriptors{{{stop, POLLIN, 0}, {socket_.descriptor(), POLLIN, 0}}};
  const Instant earliest = has_caught_up ? last_pass + kLeastTimeBetweenPasses : last_pass;
  if (poll_until(std::span{descriptors}.first(1), earliest)) return false;
  return !has_caught_up || scheduler_.next_due() <= now() ||
         !poll_until(descriptors, scheduler_.next_due());
}

void SwitchLoop::end_period(LoadMeter& meter) {
  std::uint64_t busiest_load = 0;
  for (sim::Rail& rail : rails_) busiest_load = std::max(busiest_load, rail.take_busiest_load());
  const Instant end = now();
  const Duration spent = thread_processor_time();
  pace_.count_unread(socket_.take_overflows());
  pace_.end_period({.length = end - std::exchange(period_start_, end),
                    .processor_time = spent - std::exchange(processor_time_, spent),
                    .passes = std::exchange(passes_, 0),
                    .busiest_load = busiest_load,
                    .threads = busiest_load != 0 ? meter.ask() : sim::ThreadLoad{}});
}

std::vector<sim::RailOutcome> SwitchLoop::outcomes() const {
  std::vector<sim::RailOutcome> all;
  all.reserve(rails_.size());
  for (const sim::Rail& rail : rails_) all.push_back(rail.outcome());
  return all;
}

}  // namespace softhca::cli
