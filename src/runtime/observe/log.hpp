#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include "config/settings.hpp"
#include "core/transport/environment.hpp"
#include "runtime/observe/exit_diagnostic.hpp"
#include "runtime/observe/failure_text.hpp"

namespace softhca::runtime {

/// What the adapter tells its user, on standard error or in the file of --log.
class Log {
 public:
  explicit Log(const Settings& settings);

  bool is_verbose() const { return verbosity_ == Verbosity::kVerbose; }

  /// Only the first failure of a kind is explained. summarise() counts the rest.
  void explain(const transport::Failure& failure, HostFacts facts);
  /// `observer` hears of every failure, even if it is not explained, under its shard's lock.
  void observe_failures(void (*observer)(const transport::Failure&)) { observer_ = observer; }
  /// Keeps the facts of the latest regions to go, to explain a later use of their keys.
  void note_deregistration(const ibv_mr& region);
  /// Something that the user should know. The same text is never said twice.
  void notice(const std::string& text);
  /// The same, for a caller that limits its own rate.
  void tell(const std::string& text) const;
  /// Said only with --verbose.
  void trace(const std::string& text) const;
  void summarise();

  /// Said only if the program fails, or with --verbose. `topic` is a literal.
  void defer(std::string_view topic, std::string text);
  ExitDiagnostic& kept() { return kept_; }
  /// Says what has been kept, as the process is about to end. `failure` completes "the program
  /// ...", or is empty if it has succeeded. Safe in a signal handler, and in a child of vfork().
  void finish_kept(std::string_view failure);

  /// A line that is made under a shard's lock is written after the unlock. Call this before showing
  /// the program a failure that another thread may have found, and before the process may end.
  /// It waits only briefly, since the writer may be stuck on a full pipe. Safe in a signal handler.
  void finish_writing() const {
    if (has_unwritten()) [[unlikely]]
      wait_for_writer();
  }
  bool has_unwritten() const { return unwritten_since_.load(std::memory_order_relaxed) != kNever; }

 private:
  struct FormerRegion {
    std::uint32_t lkey, rkey;
    const void* address;
    std::size_t length;
    Instant deregistered;
  };
  /// The cause's number, and the status and the event that it led to.
  using FailureKind =
      std::tuple<std::uint32_t, std::optional<ibv_wc_status>, std::optional<ibv_event_type>>;

  std::string recall_region(const transport::Failure& failure) const;
  void say(const std::string& text) const;
  void write_lines() const;
  void write_line(std::string_view line) const;
  void wait_for_writer() const;

  Verbosity verbosity_;
  std::string file_;
  std::atomic<void (*)(const transport::Failure&)> observer_ = nullptr;
  std::mutex mutex_;
  std::map<FailureKind, std::uint64_t> failures_;
  /// The newest first.
  std::deque<FormerRegion> former_regions_;
  std::set<std::string> notices_;
  ExitDiagnostic kept_;
  int process_;
  /// When something was last said that is not a trace.
  mutable std::atomic<Instant> last_told_ = Instant::min();

  /// Held while lines are written, and taken before `unwritten_mutex_`.
  mutable std::mutex writing_;
  mutable std::mutex unwritten_mutex_;
  mutable std::deque<std::string> unwritten_;
  mutable std::atomic<Instant> unwritten_since_ = kNever;
};

}  // namespace softhca::runtime
