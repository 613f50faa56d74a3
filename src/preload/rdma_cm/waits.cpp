#include "preload/rdma_cm/waits.hpp"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "preload/hooks/dlopen_hook.hpp"
#include "preload/hooks/next_symbol.hpp"
#include "preload/loaded_libraries.hpp"
#include "preload/process_device.hpp"
#include "preload/stuck_destroy.hpp"
#include "preload/watch/watcher.hpp"

namespace softhca::preload {
namespace {

/// A plugin may have loaded librdmacm where RTLD_NEXT does not look.
void* find_in_librdmacm(const char* function) {
  const NoCancel guard;
  if (void* found = dlsym(RTLD_NEXT, function)) return found;
  const char* loaded = path_of_library(kLibrdmacm);
  void* handle = real_dlopen(loaded != nullptr ? loaded : "librdmacm.so.1", RTLD_LAZY);
  return handle != nullptr ? dlsym(handle, function) : nullptr;
}

/// The library's own definition of the function `name`.
#define SOFTHCA_LIBRDMACM(name)                                                              \
  ([] {                                                                                      \
    static const auto found = reinterpret_cast<decltype(&::name)>(find_in_librdmacm(#name)); \
    return found;                                                                            \
  }())

/// The events that the program holds, and the destroys that wait for them.
class EventLedger {
 public:
  /// A forked child starts a new one. Null if there is no device.
  static EventLedger* get() {
    static constinit std::atomic<EventLedger*> newest = nullptr;
    runtime::Device* device = process_device();
    EventLedger* ledger = newest;
    if (device == nullptr) return nullptr;
    if (ledger != nullptr && &ledger->device_ == device) return ledger;
    auto made = std::make_unique<EventLedger>(*device, ledger);
    return newest.compare_exchange_strong(ledger, made.get()) ? made.release() : ledger;
  }

  EventLedger(runtime::Device& device, EventLedger* inherited)
      : device_{device}, inherited_{inherited} {}

  void note_taken(const rdma_cm_event& event) {
    // A newer library has types that our header's enumeration cannot hold.
    const auto type = load_unaligned<std::uint32_t>(&event.event);
    const bool is_request = type == RDMA_CM_EVENT_CONNECT_REQUEST;
    const std::scoped_lock lock{mutex_};
    const Held& held = held_[&event] = {is_request ? event.listen_id : event.id, type};
    if (Watcher* watcher = Watcher::start(device_.settings())) {
      watcher->on_event_taken(held.id, short_name_of(held.type));
    }
  }

  void note_acknowledged(const rdma_cm_event* event) {
    const std::scoped_lock lock{mutex_};
    const auto held = held_.extract(event);
    if (Watcher* watcher = held ? Watcher::get() : nullptr) {
      watcher->on_events_acknowledged(held.mapped().id, short_name_of(held.mapped().type), 1);
    }
  }

  void begin_wait(const rdma_cm_id* id, const cm::Epitaph& epitaph) {
    const std::scoped_lock lock{mutex_};
    waits_.insert_or_assign(
        id, StuckDestroy{"rdma_destroy_id", epitaph.description, epitaph.state, now()});
    if (alarm_ == nullptr) alarm_ = &device_.loop().add_alarm([this] { remind(); });
    if (!std::exchange(is_alarm_set_, true)) alarm_->set(waits_.at(id).next_reminder());
  }

  void end_wait(const rdma_cm_id* id) {
    const std::scoped_lock lock{mutex_};
    waits_.erase(id);
  }

 private:
  struct Held {
    const rdma_cm_id* id;
    std::uint32_t type;
  };

  void remind() {
    const std::scoped_lock lock{mutex_};
    const Instant time = now();
    Instant next = kNever;
    for (auto& [id, wait] : waits_) {
      if (time >= wait.next_reminder()) {
        device_.log().tell(wait.remind(time, events_of(id), "rdma_ack_cm_event"));
      }
      next = std::min(next, wait.next_reminder());
    }
    is_alarm_set_ = next != kNever;
    alarm_->set(next);
  }

  EventTally events_of(const rdma_cm_id* id) const {
    EventTally tally;
    for (const auto& [event, held] : held_) {
      if (held.id == id) ++tally[name_of_event(held.type)];
    }
    return tally;
  }

  static std::string name_of_event(std::uint32_t type) {
    const std::string_view name = short_name_of(type);
    return name != kUnknown ? fmt::format("RDMA_CM_EVENT_{}", name) : fmt::format("type {}", type);
  }

  static constexpr std::string_view kUnknown = "unknown";

  static std::string_view short_name_of(std::uint32_t type) {
    static constexpr std::array kNames{"ADDR_RESOLVED",
                                       "ADDR_ERROR",
                                       "ROUTE_RESOLVED",
                                       "ROUTE_ERROR",
                                       "CONNECT_REQUEST",
                                       "CONNECT_RESPONSE",
                                       "CONNECT_ERROR",
                                       "UNREACHABLE",
                                       "REJECTED",
                                       "ESTABLISHED",
                                       "DISCONNECTED",
                                       "DEVICE_REMOVAL",
                                       "MULTICAST_JOIN",
                                       "MULTICAST_ERROR",
                                       "ADDR_CHANGE",
                                       "TIMEWAIT_EXIT",
                                       "ADDRINFO_RESOLVED",
                                       "ADDRINFO_ERROR",
                                       "USER"};
    return type < kNames.size() ? kNames[type] : kUnknown;
  }

  runtime::Device& device_;
  [[maybe_unused]] EventLedger* inherited_;
  std::mutex mutex_;
  std::map<const rdma_cm_event*, Held> held_;
  std::map<const rdma_cm_id*, StuckDestroy> waits_;
  EventLoop::Alarm* alarm_ = nullptr;
  bool is_alarm_set_ = false;
};

/// Running out of memory costs a notice, and nothing else.
template <typename Action>
[[gnu::noinline]] void with_ledger(Action action) noexcept {
  const NoCancel guard;
  try {
    if (EventLedger* ledger = EventLedger::get()) action(*ledger);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

constinit thread_local const rdma_cm_id* id_being_destroyed = nullptr;

int fail_without_librdmacm() {
  errno = ENOSYS;
  return -1;
}

}  // namespace

void note_id_being_destroyed(const cm::Epitaph& epitaph) {
  const rdma_cm_id* id = std::exchange(id_being_destroyed, nullptr);
  if (id == nullptr || epitaph.events_collected == 0) return;
  with_ledger([&](EventLedger& ledger) { ledger.begin_wait(id, epitaph); });
}

// Programs cancel threads inside these, so none may have a destructor pending across the call.

SOFTHCA_HOOK int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const auto real = SOFTHCA_LIBRDMACM(rdma_get_cm_event);
  const int result = real != nullptr ? real(channel, event) : fail_without_librdmacm();
  if (result == 0) with_ledger([&](EventLedger& ledger) { ledger.note_taken(**event); });
  return result;
}

SOFTHCA_HOOK int rdma_ack_cm_event(rdma_cm_event* event) {
  with_ledger([&](EventLedger& ledger) { ledger.note_acknowledged(event); });
  const auto real = SOFTHCA_LIBRDMACM(rdma_ack_cm_event);
  return real != nullptr ? real(event) : fail_without_librdmacm();
}

SOFTHCA_HOOK int rdma_destroy_id(rdma_cm_id* id) {
  const auto real = SOFTHCA_LIBRDMACM(rdma_destroy_id);
  Watcher* watcher = Watcher::get();
  if (watcher != nullptr) watcher->before_foreign_destroy(id, "rdma_cm id");
  id_being_destroyed = id;
  const int result = real != nullptr ? real(id) : fail_without_librdmacm();
  id_being_destroyed = nullptr;
  if (watcher != nullptr) watcher->after_foreign_destroy(id);
  with_ledger([&](EventLedger& ledger) { ledger.end_wait(id); });
  return result;
}

}  // namespace softhca::preload
