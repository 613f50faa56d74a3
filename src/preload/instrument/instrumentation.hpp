// Where --check, --hostile and --trace meet the verbs. With all off there is none of this: posting
// and polling have tables that know nothing of it, and a control verb spends one load on asking.
#pragma once

#include <memory>

#include "os/fork.hpp"
#include "preload/check/checker.hpp"
#include "preload/hostile/hostile_adapter.hpp"
#include "preload/instrument/lost_wakeups.hpp"
#include "preload/instrument/unanswered_disconnects.hpp"
#include "runtime/observe/trace/tracer.hpp"

namespace softhca::preload {

inline constexpr std::string_view kCompletionEvent = "completion";

class Instrumentation {
 public:
  /// Makes the instrumentation if `settings` ask for one. Call whenever a device is opened.
  static Instrumentation* start(const Settings& settings);
  /// Null if all three options are off. A forked child gets a new one.
  static Instrumentation* get() {
    const Instrumentation* newest = instances.newest();
    return newest != nullptr ? start(newest->settings_) : nullptr;
  }
  /// The same, but a forked child that has none yet gets null.
  static Instrumentation* find() { return instances.find(); }

  explicit Instrumentation(Settings settings);

  /// Null without --check.
  check::Checker* checker() const { return checker_.get(); }
  /// With --check alone this adapter does nothing, except to make a region's keys differ.
  HostileAdapter& hostile() const { return *hostile_; }

  /// Calls `action(requests)` if there is a trace. It can be called under any lock.
  template <typename Action>
  static void trace(Action action) {
    if (runtime::Tracer* tracer = runtime::Tracer::find()) tracer->follow(action);
  }

  /// Calls `action(records)` if there is a checker, and reports what it finds. Hold no lock.
  template <typename Action>
  void record(Action action) {
    if (!checker_) return;
    checker_->record(action);
    checker_->publish();
  }
  /// Whether librdmacm made the call that is in progress. Only with a checker.
  bool is_called_by_librdmacm();

  void on_opened(const ibv_context& context);
  /// A verb is about to act through `context`.
  void on_used(const ibv_context& context);
  void on_closed(const ibv_context* context);

  // An object's life. `object` is its public structure.
  void on_created(ObjectHandle& handle, const char* kind, const ibv_context* context);
  void before_destroy(ObjectHandle& handle, const void* object);
  void after_destroy(ObjectHandle& handle, const void* object, bool is_gone);
  /// The program has named an object that is destroyed or inherited.
  void on_dead_object(const ObjectHandle& handle);
  /// The program has named a destroyed context or channel, which have no trace. `what` is a
  /// literal.
  void on_dead_use(const char* what);

  // Some kinds of object need more. A failed destroy is followed by on_kept().
  void on_created(ProtectionDomain& domain);
  void on_created(MemoryRegion& region);
  void on_created(MemoryWindow& window);
  void on_created(AddressHandle& address);
  void on_created(CompletionQueue& cq);
  void on_created(SharedReceiveQueue& srq);
  void on_created(QueuePair& qp);
  void on_created(ObjectHandle& /*other*/) {}
  void on_destroying(CompletionQueue& cq);
  void on_destroying(ObjectHandle& /*other*/) {}
  void on_kept(CompletionQueue& cq) { on_created(cq); }
  void on_kept(ObjectHandle& /*other*/) {}
  void on_destroyed(MemoryRegion& region);
  void on_destroyed(MemoryWindow& window);
  void on_destroyed(SharedReceiveQueue& srq);
  void on_destroyed(QueuePair& qp);
  void on_destroyed(ObjectHandle& /*other*/) {}

  // A completion channel has no handle.
  void on_created(const ibv_comp_channel& channel);
  void after_destroy(const ibv_comp_channel& channel, bool is_gone);

  void on_modified(QueuePair& qp, const ibv_qp_attr& attributes, int mask);
  void on_refused(const char* verb, const Refusal& refusal);

  void before_sleeping(const ibv_comp_channel& channel);
  /// `object` is null for an event that needs no acknowledgement. `type` is a literal.
  void on_event_taken(const void* object, std::string_view type);
  void on_events_acknowledged(const void* object, std::string_view type, std::uint32_t count);
  // These are for an object that is not ours: an rdma_cm id.
  void before_foreign_destroy(const void* object, const char* kind);
  void after_foreign_destroy(const void* object);

 private:
  void look_for_hangs();

  static inline constinit PerProcess<Instrumentation> instances;

  Settings settings_;
  std::unique_ptr<check::Checker> checker_;
  std::unique_ptr<HostileAdapter> hostile_;
  LostWakeups lost_wakeups_;
  UnansweredDisconnects unanswered_disconnects_;
};

}  // namespace softhca::preload
