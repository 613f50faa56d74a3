// Where --check and --hostile meet the verbs. With both off there is no watcher: posting and
// polling have tables that know nothing of it, and a control verb spends one load on asking.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "config/settings.hpp"
#include "core/base/time.hpp"
#include "core/errors/refusal.hpp"
#include "preload/watch/lost_wakeups.hpp"

namespace softhca::check {
class Checker;
struct End;
struct Stack;
}  // namespace softhca::check

namespace softhca::runtime {
class Device;
}

namespace softhca::preload {

class Adversary;
struct CompletionQueue;
struct MemoryRegion;
struct QueuePair;
struct SharedReceiveQueue;
struct Tie;

/// What is kept about every object. A forked child can still read it.
struct Biography {
  /// Null unless the checker has seen it made.
  const char* kind = nullptr;
  const ibv_context* context = nullptr;
  const check::Stack* created = nullptr;
  const check::Stack* destroyed = nullptr;
  bool has_lost_context = false;
};

/// What is kept about a completion queue, under its lane's lock.
struct PollingHistory {
  std::uint64_t polls = 0;
  bool was_found_empty = false;
  bool wants_only_solicited = false;
  const check::Stack* armed = nullptr;

  /// How many more completions polls are sure to find. An event vouches for all before it.
  std::uint64_t promised = 0;
  /// The others stay out of sight until then.
  Instant hidden_until = kNever;
  std::uint64_t revelations_seen = 0;
};

inline constexpr std::string_view kCompletionEvent = "completion";

class Watcher {
 public:
  /// Makes the watcher if `settings` ask for one. Call whenever a device is opened.
  static Watcher* start(const Settings& settings);
  /// Null if both options are off. A forked child gets a new one.
  static Watcher* get() {
    return newest.load(std::memory_order_acquire) != nullptr ? own() : nullptr;
  }

  Watcher(Settings settings, Watcher* inherited);
  ~Watcher();

  /// Null without --check.
  check::Checker* checker() const { return checker_.get(); }
  /// With --check alone it does nothing, except to make a region's keys differ.
  Adversary& adversary() const { return *adversary_; }

  // An object's life. `object` is its public structure.
  void on_created(Tie& tie, const char* kind, const ibv_context* context);
  void before_destroy(Tie& tie, const void* object);
  void after_destroy(Tie& tie, const void* object, bool is_gone);
  /// The program has named an object that is destroyed or inherited.
  void on_dead_object(const Tie& tie);
  void on_closed(const ibv_context* context);
  /// The same for a context or a channel, which have no biography. `what` is a literal.
  void on_dead_use(const char* what);

  // What some kinds need besides. A failed destroy is followed by on_kept().
  void on_created(MemoryRegion& region);
  void on_created(CompletionQueue& cq);
  void on_created(SharedReceiveQueue& srq);
  void on_created(QueuePair& qp);
  void on_created(Tie& /*other*/) {}
  void on_doomed(CompletionQueue& cq);
  void on_doomed(Tie& /*other*/) {}
  void on_kept(CompletionQueue& cq) { on_created(cq); }
  void on_kept(Tie& /*other*/) {}
  void on_destroyed(MemoryRegion& region);
  void on_destroyed(SharedReceiveQueue& srq);
  void on_destroyed(QueuePair& qp);
  void on_destroyed(Tie& /*other*/) {}

  void on_modified(QueuePair& qp, const ibv_qp_attr& attributes, int mask);
  void on_refused(const char* verb, const Refusal& refusal);
  /// Under the queue's lane's lock.
  void on_overrun(const CompletionQueue& cq);

  void before_sleeping(const ibv_comp_channel& channel);
  /// `object` is null for an event that needs no acknowledgement. `type` is a literal.
  void on_event_taken(const void* object, std::string_view type);
  void on_events_acknowledged(const void* object, std::string_view type, std::uint32_t count);
  /// For an object that is not ours: an rdma_cm id.
  void before_foreign_destroy(const void* object, const char* kind);
  void after_foreign_destroy(const void* object);

  void on_exit();

 private:
  static Watcher* own();
  template <typename Action>
  void record(Action action);
  void attach(runtime::Device& device);
  void tell_peer(runtime::Device& device, const check::End& end);
  void keep_watch();

  static inline constinit std::atomic<Watcher*> newest = nullptr;

  Settings settings_;
  /// Our parent's, to whose stacks inherited objects still point.
  [[maybe_unused]] Watcher* inherited_;
  std::atomic<bool> is_inherited_ = false;
  std::unique_ptr<check::Checker> checker_;
  std::unique_ptr<Adversary> adversary_;
  /// The checker's lock guards this.
  std::map<const ibv_context*, std::map<std::string_view, std::size_t>> living_;

  LostWakeups lost_wakeups_;

  std::mutex attaching_;
  std::set<runtime::Device*> attached_;
};

}  // namespace softhca::preload
