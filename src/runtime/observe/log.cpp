#include "runtime/observe/log.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>

#include "core/errors/catalogue.hpp"
#include "core/errors/causes.hpp"
#include "core/errors/names.hpp"
#include "os/after_unlock.hpp"
#include "os/clock.hpp"
#include "os/exit_lock.hpp"
#include "os/files.hpp"
#include "runtime/observe/failure_text.hpp"

namespace softhca::runtime {
namespace {

constexpr std::size_t kMostNotices = 100;
constexpr std::size_t kMostFormerRegions = 256;

}  // namespace

void Log::explain(const transport::Failure& failure, const std::string& known) {
  if (const auto observer = observer_.load()) observer(failure);
  if (verbosity_ == Verbosity::kQuiet) return;
  std::unique_lock lock{mutex_};
  const std::uint64_t count = ++failures_[{failure.cause.number(), failure.status, failure.event}];
  if (count > 1) return;
  const std::string text = explanation_of(failure, known.empty() ? recall_region(failure) : known);
  lock.unlock();
  say(text);
}

void Log::note_deregistration(const ibv_mr& region) {
  const std::scoped_lock lock{mutex_};
  if (former_regions_.size() == kMostFormerRegions) former_regions_.pop_back();
  former_regions_.push_front({region.rkey, region.addr, region.length, now()});
}

std::string Log::recall_region(const transport::Failure& failure) const {
  const auto dead = failure.cause.as<cause::DeregisteredKey>();
  if (!dead) return {};
  const auto found = std::ranges::find(former_regions_, dead->key, &FormerRegion::key);
  if (found == former_regions_.end()) return {};
  return fmt::format("it covered {} bytes at {}, and was deregistered {} ago", found->length,
                     found->address, format_duration(now() - found->deregistered));
}

void Log::notice(const std::string& text) {
  if (verbosity_ == Verbosity::kQuiet) return;
  std::unique_lock lock{mutex_};
  if (notices_.size() > kMostNotices || notices_.contains(text)) return;
  notices_.insert(text);
  const bool is_last = notices_.size() > kMostNotices;
  lock.unlock();
  say(is_last ? fmt::format("further notices are not printed: the limit is {}", kMostNotices)
              : text);
}

void Log::tell(const std::string& text) const {
  if (verbosity_ != Verbosity::kQuiet) say(text);
}

void Log::trace(const std::string& text) const {
  if (is_verbose()) say(text);
}

void Log::summarise() {
  const auto lock = lock_for_exit(mutex_);
  if (!lock) return;
  for (const auto& [kind, count] : std::exchange(failures_, {})) {
    const auto& [number, status, event] = kind;
    if (count == 1) continue;
    const std::string_view outcome = status ? name_of(*status) : event ? name_of(*event) : "a wait";
    say(fmt::format("cause {} led to {} {} times in all", cause_title(number), outcome, count));
  }
}

void Log::say(const std::string& text) const {
  std::unique_lock lock{unwritten_mutex_};
  unwritten_.push_back(fmt::format("softhca[{}]: {}\n", getpid(), text));
  if (unwritten_since_.load() == kNever) unwritten_since_ = now();
  lock.unlock();
  AfterUnlock::run([this] { write_lines(); });
}

/// The file is opened each time: messages are rare, and a program may close descriptors that it
/// does not know.
void Log::write_lines() const {
  // The writer may be stuck on a full pipe, and then writes our lines too.
  const auto writing = lock_for_exit(writing_, 100ms);
  if (!writing) return;
  auto lock = lock_for_exit(unwritten_mutex_);
  if (!lock) return;
  while (!unwritten_.empty()) {
    const std::string line = std::move(unwritten_.front());
    unwritten_.pop_front();
    lock.unlock();
    const bool is_in_file = !file_.empty() && append_to_file(file_, line, O_CREAT) == 0;
    if (!is_in_file && has_room_for(STDERR_FILENO, line.size())) write_all(STDERR_FILENO, line);
    lock.lock();
  }
  unwritten_since_ = kNever;
}

void Log::wait_for_writer() const {
  // This thread may be the one that will write.
  if (AfterUnlock::is_running()) return;
  for (Instant since = unwritten_since_; since != kNever && now() < since + 100ms;
       since = unwritten_since_) {
    sched_yield();
  }
}

}  // namespace softhca::runtime
