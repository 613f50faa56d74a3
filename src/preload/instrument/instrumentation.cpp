#include "preload/instrument/instrumentation.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <thread>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/threads.hpp"
#include "preload/common/process_runtime.hpp"
#include "preload/common/refused_calls.hpp"
#include "preload/common/spare_memory.hpp"
#include "preload/instrument/connection_comparison.hpp"
#include "preload/instrument/queue_call.hpp"
#include "preload/interpose/loaded_libraries.hpp"

namespace softhca::preload {
namespace {

using check::Check;
using check::Records;
using runtime::RequestTrace;

/// A forked child has none until it uses a verb. What it frees before then is only its own copy.
check::Checker* observing_checker() {
  const Instrumentation* instrumentation = Instrumentation::find();
  return instrumentation != nullptr ? instrumentation->checker() : nullptr;
}

void observe_overrun(const CompletionQueue& cq) {
  observing_checker()->record(
      [&](Records& records) { records.queues.on_overrun(cq, cq.trace.created); });
}

void observe_release(check::Release how, const void* memory, std::size_t length) {
  check::Checker* checker = observing_checker();
  if (checker == nullptr) return;
  bool is_finding = false;
  checker->record([&](Records& records) {
    const bool had_findings = records.findings.has_any();
    records.regions.on_released(how, {reinterpret_cast<std::uintptr_t>(memory), length});
    is_finding = !had_findings && records.findings.has_any();
  });
  // The caller may be ours, and hold a shard's lock. It is not if it has released a region.
  if (is_finding) checker->publish();
}

void observe_failure(const transport::Failure& failure) {
  check::Checker* checker = observing_checker();
  if (checker == nullptr || failure.found_by_peer) return;
  const bool is_peers_request = failure.event == IBV_EVENT_QP_ACCESS_ERR;
  const Cause& cause = failure.cause;
  checker->record([&](Records& records) {
    if (const auto hole = cause.as<cause::MemoryUnmapped>())
      records.regions.on_fault(hole->address);
    if (!is_peers_request) return;
    if (const auto stale = cause.as<cause::DeregisteredKey>()) {
      records.regions.on_rejected_rkey(stale->key);
    } else if (const auto swapped = cause.as<cause::SwappedKey>()) {
      records.regions.on_rejected_rkey(swapped->key);
    }
  });
}

void finish_checking(int /*status*/, void* /*unused*/) {
  check::Checker* checker = observing_checker();
  if (checker == nullptr || !checker->finish()) return;
  std::fflush(nullptr);
  _exit(check::kFindingsExitStatus);
}

/// The destructors of the program's libraries run after ours, and may destroy objects. A handler
/// that is registered while the process exits runs after them all.
[[gnu::destructor]] void finish_checking_last() {
  check::Checker* checker = observing_checker();
  if (checker == nullptr) return;
  checker->prepare_to_finish();
  on_exit(finish_checking, nullptr);
}

/// The address by which the inventory knows an object, which may be absent.
template <typename Public>
const void* inventory_key(Public* object) {
  return object != nullptr ? static_cast<const ObjectHandle*>(&behind(object)) : nullptr;
}

/// The object whose destroy has just failed on this thread. Its refusal comes next.
constinit thread_local const void* kept_object = nullptr;

}  // namespace

// ---- One for each process ----

Instrumentation* Instrumentation::start(const Settings& settings) {
  if (!settings.checks && !settings.is_hostile && settings.trace_file.empty()) return nullptr;
  return instances.find_or_make([&] {
    const NoCancel guard;
    return std::make_unique<Instrumentation>(settings);
  });
}

Instrumentation::Instrumentation(Settings settings)
    : settings_{std::move(settings)}, hostile_{std::make_unique<HostileAdapter>(settings_)} {
  if (!settings_.checks) return;
  checker_ = std::make_unique<check::Checker>(settings_);
  if (void* slot = dlsym(RTLD_DEFAULT, check::kReleaseObserverSymbol)) {
    *static_cast<check::ReleaseObserverSlot*>(slot) = observe_release;
  }
  const int error = start_own_thread("softhca-check", [this] { look_for_hangs(); });
  if (error != 0) {
    runtime::Log{settings_}.notice("--check cannot start its thread, so it will not find hangs");
  }
}

bool Instrumentation::is_called_by_librdmacm() {
  const check::Stack* stack = nullptr;
  checker_->record([&](Records& records) { stack = records.stacks.here(); });
  const NoCancel guard;
  return stack != nullptr && is_in_library(check::caller_in(*stack), kLibrdmacm);
}

// ---- Contexts ----

void Instrumentation::on_opened(const ibv_context& context) {
  // librdmacm never closes those that it opens.
  if (!checker_ || is_called_by_librdmacm()) return;
  record([&](Records& records) {
    records.inventory.add(&context, "context", fmt::format("a context of {}", context.device->name),
                          nullptr, records.stacks.here());
  });
}

void Instrumentation::on_used(const ibv_context& context) {
  if (!checker_) return;
  bool is_suspect = false;
  checker_->record(
      [&](Records& records) { is_suspect = records.cm.is_only_from_loopback(&context); });
  if (!is_suspect || is_called_by_librdmacm()) return;
  record([&](Records& records) { records.cm.report_loopback_context(&context); });
}

void Instrumentation::on_closed(const ibv_context* context) {
  lost_wakeups_.forget_queues_of(context);
  hostile_->release_sends();
  record([&](Records& records) {
    records.regions.on_closed(context);
    records.queues.on_closed(context);
    records.inventory.on_closed(context);
  });
}

// ---- Every object ----

void Instrumentation::on_created(ObjectHandle& handle, const char* kind,
                                 const ibv_context* context) {
  record([&](Records& records) {
    handle.trace = {kind, records.stacks.here()};
    records.inventory.add(&handle, kind, fmt::format("{} {:#x}", kind, handle.issued_handle),
                          context, handle.trace.created);
  });
}

void Instrumentation::before_destroy(ObjectHandle& handle, const void* object) {
  hostile_->release_sends();
  if (handle.trace.kind == nullptr) return;
  const check::Stack* destroy = nullptr;
  record([&](Records& records) {
    destroy = records.stacks.here();
    records.events.begin_destroy(object, handle.trace.kind, now());
  });
  QueueCall::begin_destroy(handle, destroy);
}

void Instrumentation::after_destroy(ObjectHandle& handle, const void* object, bool is_gone) {
  if (!is_gone) kept_object = &handle;
  record([&](Records& records) {
    records.events.end_destroy(object, is_gone);
    if (!is_gone || handle.trace.kind == nullptr) return;
    handle.trace.destroyed = records.stacks.here();
    records.inventory.remove(&handle);
  });
  QueueCall::end_destroy(handle);
}

void Instrumentation::on_dead_object(const ObjectHandle& handle) {
  const ObjectTrace& trace = handle.trace;
  if (trace.kind == nullptr) return;
  const bool is_destroyed = handle.device == nullptr;
  record([&](Records& records) {
    // While a destroy waits for its events, their handler may still touch the object.
    if (is_destroyed && trace.destroyed == nullptr && !trace.has_lost_context) return;
    records.findings.add(is_destroyed ? Check::kDestroyedObject : Check::kInheritedObject,
                         {{"used", records.stacks.here()},
                          {"destroyed", trace.destroyed},
                          {"created", trace.created}},
                         "the {} with handle {:#x} was used {}", trace.kind, handle.issued_handle,
                         trace.has_lost_context ? "after its context was closed"
                         : is_destroyed         ? "after it was destroyed"
                                                : "in a child of the process that created it");
  });
}

void Instrumentation::on_dead_use(const char* what) {
  record([&](Records& records) {
    records.findings.add(Check::kDestroyedObject, {{"used", records.stacks.here()}},
                         "{} was used after it was destroyed", what);
  });
}

void Instrumentation::on_refused(const char* verb, const Refusal& refusal) {
  const void* kept = std::exchange(kept_object, nullptr);
  if (!checker_) return;
  const std::string explanation = explanation_of(verb, refusal);
  record([&](Records& records) {
    if (kept != nullptr)
      return records.inventory.on_refused_destroy(kept, summary_of(verb, refusal));
    records.findings.add(Check::kRefusedCall, {{"called", records.stacks.here()}}, "{}",
                         explanation);
  });
}

// ---- Each kind of object ----

void Instrumentation::on_created(ProtectionDomain& domain) {
  // librdmacm's default domain lasts as long as its ids, which are listed themselves.
  if (!checker_ || !is_in_library(domain.allocator, kLibrdmacm)) return;
  record([&](Records& records) { records.inventory.remove(inventory_key<ibv_pd>(&domain)); });
}

void Instrumentation::on_created(MemoryWindow& window) {
  record([&](Records& records) {
    records.inventory.describe(inventory_key<ibv_mw>(&window),
                               fmt::format("window {:#x}", window.handle),
                               {inventory_key(window.pd)});
  });
}

void Instrumentation::on_destroyed(MemoryWindow& window) {
  record([&](Records& records) { records.windows.remove(window); });
}

void Instrumentation::on_created(AddressHandle& address) {
  record([&](Records& records) {
    records.inventory.describe(inventory_key<ibv_ah>(&address),
                               fmt::format("address handle {:#x}", address.handle),
                               {inventory_key(address.pd)});
  });
}

void Instrumentation::on_created(const ibv_comp_channel& channel) {
  record([&](Records& records) {
    records.inventory.add(&channel, "completion channel",
                          fmt::format("the completion channel with descriptor {}", channel.fd),
                          nullptr, records.stacks.here());
  });
}

void Instrumentation::after_destroy(const ibv_comp_channel& channel, bool is_gone) {
  if (!is_gone) kept_object = &channel;
  if (is_gone) record([&](Records& records) { records.inventory.remove(&channel); });
}

void Instrumentation::on_created(MemoryRegion& region) {
  region.lkey = hostile_->other_form_of(region.rkey);
  const transport::Grant& grant = region.object->grant;
  const bool is_the_programs = region.object->is_programs_memory;
  record([&](Records& records) {
    records.inventory.describe(
        inventory_key<ibv_mr>(&region),
        is_the_programs ? fmt::format("the region of {} bytes at {}", region.length, region.addr)
                        : fmt::format("region {:#x}", region.handle),
        {inventory_key(region.pd)});
    records.regions.on_registered(
        {.lkey = region.lkey,
         .rkey = region.rkey,
         .context = region.context,
         .start = grant.start,
         .extent = is_the_programs ? check::Extent{grant.region->address(), grant.length}
                                   : check::Extent{},
         .is_pinned = is_the_programs && (grant.access & IBV_ACCESS_ON_DEMAND) == 0});
  });
}

void Instrumentation::on_destroyed(MemoryRegion& region) {
  record([&](Records& records) {
    records.regions.on_deregistered(hostile_->other_form_of(region.rkey));
  });
}

void Instrumentation::on_created(CompletionQueue& cq) {
  cq.is_instrumented = true;
  if (runtime::Tracer::find() != nullptr) {
    const std::scoped_lock shard{std::adopt_lock, cq.device->data_path().lock(*cq.object)};
    cq.object->queue.keep_timestamps();
  }
  if (!checker_) return;
  cq.on_overrun = observe_overrun;
  lost_wakeups_.watch(cq);
  record([&](Records& records) {
    records.inventory.describe(inventory_key<ibv_cq>(&cq), fmt::format("CQ {:#x}", cq.handle),
                               {cq.channel});
  });
}

void Instrumentation::on_destroying(CompletionQueue& cq) { lost_wakeups_.forget(cq); }

void Instrumentation::on_created(SharedReceiveQueue& srq) {
  record([&](Records& records) {
    records.inventory.describe(inventory_key<ibv_srq>(&srq), fmt::format("SRQ {:#x}", srq.handle),
                               {inventory_key(srq.pd)});
    // An XRC SRQ's completions name QPs of other processes, which cannot be traced back to it.
    if (!srq.object->xrc) records.queues.add(srq);
  });
}

void Instrumentation::on_destroyed(SharedReceiveQueue& srq) {
  trace([&](RequestTrace& requests) { requests.remove_srq(srq); });
  record([&](Records& records) { records.queues.remove(srq); });
}

void Instrumentation::on_created(QueuePair& qp) {
  qp.is_instrumented = true;
  hostile_->on_created(qp);
  trace([&](RequestTrace& requests) { requests.add_qp(qp); });
  if (!checker_) return;
  process_runtime()->log().observe_failures(observe_failure);
  ConnectionComparison::get().on_created(qp);
  record([&](Records& records) {
    records.inventory.describe(inventory_key<ibv_qp>(&qp), fmt::format("QP {:#x}", qp.qp_num),
                               {inventory_key(qp.pd), inventory_key(qp.send_cq),
                                inventory_key(qp.recv_cq), inventory_key(qp.srq)});
    records.queues.add(qp, qp.signals_all);
  });
}

void Instrumentation::on_destroyed(QueuePair& qp) {
  trace([&](RequestTrace& requests) { requests.remove_qp(qp); });
  if (checker_) ConnectionComparison::get().on_destroyed(qp);
  record([&](Records& records) { records.queues.remove(qp); });
}

void Instrumentation::on_modified(QueuePair& qp, const ibv_qp_attr& attributes, int mask) {
  hostile_->flush_completions();
  if (!qp.is_instrumented || (mask & IBV_QP_STATE) == 0) return;
  trace([&](RequestTrace& requests) { requests.on_moved(qp, attributes.qp_state); });
  record([&](Records& records) {
    if (attributes.qp_state == IBV_QPS_RESET) records.queues.on_reset(qp);
    if (attributes.qp_state == IBV_QPS_ERR) records.queues.on_failed(qp.qp_num);
  });
}

// ---- Events ----

void Instrumentation::before_sleeping(const ibv_comp_channel& channel) {
  if (channel.fd < 0) on_dead_use("a completion channel");
  hostile_->release_sends();
}

void Instrumentation::on_event_taken(const void* object, std::string_view type) {
  if (runtime::Tracer* tracer = runtime::Tracer::find()) {
    tracer->mark(runtime::kDeviceTrack, "event",
                 fmt::format("took {}{}", type, type == kCompletionEvent ? " event" : ""));
  }
  // Some events say that completions have come. A completion event's promise is the arming's.
  if (type != kCompletionEvent) hostile_->flush_completions();
  if (object != nullptr) record([&](Records& records) { records.events.on_taken(object, type); });
}

void Instrumentation::on_events_acknowledged(const void* object, std::string_view type,
                                             std::uint32_t count) {
  record([&](Records& records) { records.events.on_acknowledged(object, type, count); });
}

void Instrumentation::before_foreign_destroy(const void* object, const char* kind) {
  record([&](Records& records) { records.events.begin_destroy(object, kind, now()); });
}

void Instrumentation::after_foreign_destroy(const void* object) {
  record([&](Records& records) { records.events.end_destroy(object, true); });
}

// ---- Hangs ----

/// This thread also reports what was found under a lock, should the program call no further verb.
void Instrumentation::look_for_hangs() {
  for (;;) {
    std::this_thread::sleep_for(200ms);
    const Instant time = now();
    if_memory_allows([&] {
      lost_wakeups_.look(*checker_, time);
      unanswered_disconnects_.look(*checker_, time);
    });
    record([&](Records& records) {
      records.events.review(time);
      records.windows.review();
    });
  }
}

}  // namespace softhca::preload
