#include "preload/watch/watcher.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdio>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "os/clock.hpp"
#include "os/spin_lock.hpp"
#include "os/threads.hpp"
#include "preload/check/checker.hpp"
#include "preload/last_words.hpp"
#include "preload/objects.hpp"
#include "preload/watch/adversary.hpp"

namespace softhca::preload {
namespace {

using check::Check;
using check::Ledger;

constinit SpinLock making_watcher;

/// A forked child has none until it uses a verb. What it frees before then is only its own copy.
constinit std::atomic<check::Checker*> observing_checker = nullptr;

void observe_release(check::Release how, const void* memory, std::size_t length) {
  check::Checker* checker = observing_checker.load(std::memory_order_acquire);
  if (checker == nullptr) return;
  bool is_finding = false;
  checker->record([&](Ledger& ledger) {
    const bool had_findings = ledger.findings.has_any();
    ledger.regions.on_released(how, {reinterpret_cast<std::uintptr_t>(memory), length});
    is_finding = !had_findings && ledger.findings.has_any();
  });
  // The caller may be ours, and hold a lane's lock. It is not if it has released a region.
  if (is_finding) checker->publish();
}

void observe_failure(const transport::Failure& failure) {
  check::Checker* checker = observing_checker.load(std::memory_order_acquire);
  if (checker == nullptr || failure.found_by_peer) return;
  const bool is_peers_request = failure.event == IBV_EVENT_QP_ACCESS_ERR;
  const Cause& cause = failure.cause;
  checker->record([&](Ledger& ledger) {
    if (const auto hole = cause.as<cause::MemoryUnmapped>()) ledger.regions.on_fault(hole->address);
    if (!is_peers_request) return;
    if (const auto stale = cause.as<cause::DeregisteredKey>()) {
      ledger.regions.on_rejected_rkey(stale->key);
    } else if (const auto unknown = cause.as<cause::UnknownKey>()) {
      ledger.regions.on_rejected_rkey(unknown->key);
    }
  });
}

/// Registered while the process exits, so it runs after every destructor.
void exit_with_findings(int /*status*/, void* /*unused*/) {
  std::fflush(nullptr);
  _exit(check::kFindingsExitStatus);
}

[[gnu::destructor]] void finish_watching() {
  if (observing_checker != nullptr) Watcher::get()->on_exit();
}

}  // namespace

// ---- One for each process ----

Watcher* Watcher::start(const Settings& settings) {
  if (!settings.checks && !settings.is_hostile) return nullptr;
  if (Watcher* known = newest; known != nullptr && !known->is_inherited_) return known;
  const NoCancel guard;
  const std::scoped_lock lock{making_watcher};
  Watcher* last = newest;
  if (last == nullptr) {
    pthread_atfork(nullptr, nullptr, [] {
      if (Watcher* parents = newest) parents->is_inherited_ = true;
      observing_checker = nullptr;
      making_watcher.unlock();
    });
  }
  if (last == nullptr || last->is_inherited_) newest = new Watcher{settings, last};
  return newest;
}

Watcher* Watcher::own() {
  Watcher* last = newest.load(std::memory_order_acquire);
  return last->is_inherited_.load(std::memory_order_relaxed) ? start(last->settings_) : last;
}

Watcher::Watcher(Settings settings, Watcher* inherited)
    : settings_{std::move(settings)},
      inherited_{inherited},
      adversary_{std::make_unique<Adversary>(settings_)} {
  if (!settings_.checks) return;
  checker_ = std::make_unique<check::Checker>(settings_);
  observing_checker = checker_.get();
  if (void* slot = dlsym(RTLD_DEFAULT, check::kReleaseObserverSymbol)) {
    *static_cast<check::ReleaseObserverSlot*>(slot) = observe_release;
  }
  if (start_own_thread("softhca-check", [this] { keep_watch(); }) != 0) {
    runtime::Log{settings_}.notice("--check cannot start its thread, so it will not notice hangs");
  }
}

Watcher::~Watcher() = default;

template <typename Action>
void Watcher::record(Action action) {
  if (!checker_) return;
  checker_->record(action);
  checker_->publish();
}

void Watcher::on_exit() {
  checker_->record([&](Ledger& ledger) {
    std::map<std::string_view, std::size_t> totals;
    for (const auto& [context, counts] : living_) {
      for (const auto& [kind, count] : counts) totals[kind] += count;
    }
    std::vector<std::string> items;
    for (const auto& [kind, count] : totals) {
      if (count != 0) items.push_back(fmt::format("{} {}{}", count, kind, count == 1 ? "" : "s"));
    }
    if (items.empty()) return;
    ledger.findings.add(Check::kAliveAtExit, {},
                        [&] { return fmt::format("{}", fmt::join(items, ", ")); });
  });
  if (checker_->finish()) ::on_exit(exit_with_findings, nullptr);
}

// ---- Every object ----

void Watcher::on_created(Tie& tie, const char* kind, const ibv_context* context) {
  record([&](Ledger& ledger) {
    tie.biography = {kind, context, ledger.stacks.here()};
    ++living_[context][kind];
  });
}

void Watcher::before_destroy(Tie& tie, const void* object) {
  adversary_->release_sends();
  if (tie.biography.kind != nullptr) before_foreign_destroy(object, tie.biography.kind);
}

void Watcher::after_destroy(Tie& tie, const void* object, bool is_gone) {
  record([&](Ledger& ledger) {
    ledger.events.end_destroy(object, is_gone);
    if (!is_gone || tie.biography.kind == nullptr) return;
    tie.biography.destroyed = ledger.stacks.here();
    --living_[tie.biography.context][tie.biography.kind];
  });
}

void Watcher::on_dead_object(const Tie& tie) {
  const Biography& life = tie.biography;
  if (life.kind == nullptr) return;
  const bool is_destroyed = tie.device == nullptr;
  record([&](Ledger& ledger) {
    // While a destroy waits for its events, their handler may still touch the object.
    if (is_destroyed && life.destroyed == nullptr && !life.has_lost_context) return;
    ledger.findings.add(
        is_destroyed ? Check::kDestroyedObject : Check::kInheritedObject,
        {{"used", ledger.stacks.here()}, {"destroyed", life.destroyed}, {"created", life.created}},
        [&] {
          return fmt::format("the {} with handle {:#x} was used {}", life.kind, tie.issued_handle,
                             life.has_lost_context ? "after its context was closed"
                             : is_destroyed        ? "after it was destroyed"
                                                   : "in a child of the process that created it");
        });
  });
}

void Watcher::on_closed(const ibv_context* context) {
  lost_wakeups_.forget_queues_of(context);
  adversary_->release_sends();
  record([&](Ledger& ledger) {
    ledger.regions.on_closed(context);
    ledger.queues.on_closed(context);
    living_.erase(context);
  });
}

void Watcher::on_dead_use(const char* what) {
  record([&](Ledger& ledger) {
    ledger.findings.add(Check::kDestroyedObject, {{"used", ledger.stacks.here()}},
                        [&] { return fmt::format("{} was used after it was destroyed", what); });
  });
}

void Watcher::on_refused(const char* verb, const Refusal& refusal) {
  record([&](Ledger& ledger) {
    ledger.findings.add(Check::kRefusedCall, {{"called", ledger.stacks.here()}},
                        [&] { return explanation_of(verb, refusal.error, describe(refusal)); });
  });
}

// ---- Regions and queues ----

void Watcher::on_created(MemoryRegion& region) {
  region.lkey = adversary_->other_form_of(region.rkey);
  const transport::Grant& grant = region.object->grant;
  const bool is_the_programs = region.object->is_programs_memory;
  record([&](Ledger& ledger) {
    ledger.regions.on_registered(
        {.lkey = region.lkey,
         .rkey = region.rkey,
         .context = region.context,
         .start = grant.start,
         .extent = is_the_programs ? check::Extent{grant.region->address(), grant.length}
                                   : check::Extent{},
         .is_pinned = is_the_programs && (grant.access & IBV_ACCESS_ON_DEMAND) == 0});
  });
}

void Watcher::on_destroyed(MemoryRegion& region) {
  record([&](Ledger& ledger) {
    ledger.regions.on_deregistered(adversary_->other_form_of(region.rkey));
  });
}

void Watcher::on_created(CompletionQueue& cq) {
  cq.is_watched = true;
  if (checker_) lost_wakeups_.watch(cq);
}

void Watcher::on_doomed(CompletionQueue& cq) { lost_wakeups_.forget(cq); }

void Watcher::on_overrun(const CompletionQueue& cq) {
  if (!checker_) return;
  checker_->record([&](Ledger& ledger) { ledger.queues.on_overrun(cq, cq.biography.created); });
}

void Watcher::on_created(SharedReceiveQueue& srq) {
  // An XRC SRQ's completions name QPs of other processes, which cannot be traced back to it.
  if (!srq.object->xrc) record([&](Ledger& ledger) { ledger.queues.add(srq); });
}

void Watcher::on_destroyed(SharedReceiveQueue& srq) {
  record([&](Ledger& ledger) { ledger.queues.remove(srq); });
}

void Watcher::on_created(QueuePair& qp) {
  qp.is_watched = true;
  if (checker_) attach(*qp.device);
  record([&](Ledger& ledger) {
    ledger.queues.add(qp, qp.signals_all);
    ledger.connections.add(qp);
  });
}

void Watcher::on_destroyed(QueuePair& qp) {
  std::optional<check::End> news;
  record([&](Ledger& ledger) {
    ledger.queues.remove(qp);
    news = ledger.connections.remove(qp);
  });
  if (news) tell_peer(*Context::of(qp.context).bind()->device, *news);
}

// ---- Connections ----

void Watcher::attach(runtime::Device& device) {
  const std::scoped_lock lock{attaching_};
  if (!attached_.insert(&device).second) return;
  device.log().observe_failures(observe_failure);
  device.directory().on_message(runtime::Topic::kEnd, [this](const auto& message) {
    if (message.body.size() != sizeof(check::End)) return;
    const auto end = load_unaligned<check::End>(message.body.data());
    checker_->record([&](Ledger& ledger) { ledger.connections.on_news(end); });
  });
}

void Watcher::on_modified(QueuePair& qp, const ibv_qp_attr& attributes, int mask) {
  adversary_->reveal_completions();
  if (!checker_ || !qp.is_watched || (mask & IBV_QP_STATE) == 0) return;
  const bool leads_to_another_host =
      attributes.qp_state == IBV_QPS_RTR && (mask & IBV_QP_AV) != 0 &&
      !qp.device->port().index_of(Gid::from_bytes(&attributes.ah_attr.grh.dgid));
  if (leads_to_another_host) return;

  std::optional<check::End> news;
  record([&](Ledger& ledger) {
    if (attributes.qp_state == IBV_QPS_RESET) ledger.queues.on_reset(qp);
    if (attributes.qp_state == IBV_QPS_ERR) ledger.queues.on_failed(qp.qp_num);
    news = ledger.connections.on_modified(qp, attributes, mask);
  });
  if (news) tell_peer(*qp.device, *news);
}

void Watcher::tell_peer(runtime::Device& device, const check::End& end) {
  const NoCancel guard;
  const adapter::Block block = adapter::block_of(Qpn{end.peer_qp});
  if (device.directory().owns(block)) {
    record([&](Ledger& ledger) { ledger.connections.on_news(end); });
  } else if (const auto peer = device.directory().reach(block)) {
    peer->send(runtime::Topic::kEnd, bytes_of(end));
  }
}

// ---- Events ----

void Watcher::before_sleeping(const ibv_comp_channel& channel) {
  if (channel.fd < 0) on_dead_use("a completion channel");
  adversary_->release_sends();
}

void Watcher::on_event_taken(const void* object, std::string_view type) {
  // Some events say that completions have come. A completion event's promise is the arming's.
  if (type != kCompletionEvent) adversary_->reveal_completions();
  if (object != nullptr) record([&](Ledger& ledger) { ledger.events.on_taken(object, type); });
}

void Watcher::on_events_acknowledged(const void* object, std::string_view type,
                                     std::uint32_t count) {
  record([&](Ledger& ledger) { ledger.events.on_acknowledged(object, type, count); });
}

void Watcher::before_foreign_destroy(const void* object, const char* kind) {
  record([&](Ledger& ledger) { ledger.events.begin_destroy(object, kind, now()); });
}

void Watcher::after_foreign_destroy(const void* object) {
  record([&](Ledger& ledger) { ledger.events.end_destroy(object, true); });
}

// ---- Hangs ----

/// Also reports what was found under a lock, should the program call no further verb.
void Watcher::keep_watch() {
  for (;;) {
    std::this_thread::sleep_for(200ms);
    const Instant time = now();
    (void)attempt([&]() -> Result<> {
      lost_wakeups_.look(*checker_, time);
      return {};
    });
    record([&](Ledger& ledger) { ledger.events.review(time); });
  }
}

}  // namespace softhca::preload
