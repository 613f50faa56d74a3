// What stands behind each structure that a program holds.
#pragma once

#include <unordered_map>

#include "os/event_queue.hpp"
#include "preload/verb.hpp"
#include "preload/verbs/work_request_builder.hpp"
#include "preload/watch/watcher.hpp"
#include "runtime/device/device.hpp"

namespace softhca::preload {

struct ProtectionDomain;
struct Tie;

class Context : public verbs_context {
 public:
  static Context& of(ibv_context* context) {
    return *static_cast<Context*>(reinterpret_cast<verbs_context*>(
        reinterpret_cast<char*>(context) - offsetof(verbs_context, context)));
  }

  Context();
  ~Context() {
    for (const auto& [tie, free_it] : ties_) free_it(tie);
  }

  struct Binding {
    runtime::Device* device = nullptr;
    adapter::ContextId context_id{};
  };
  /// The first bind(). It takes no lock, since a firmware that hangs would hold up other devices.
  Result<Binding> open() { return bind_locked(); }
  /// A context that a child has inherited moves to the child's device, since librdmacm keeps its
  /// contexts for good. The objects that it had stay behind.
  Result<Binding> bind();
  Result<> close();
  /// librdmacm also keeps a default protection domain, and gives it to a forked child's new ids.
  /// If `domain` is that one and is inherited, it becomes a new domain of the child's device.
  void renew_if_default(ProtectionDomain& domain);

  template <typename Command>
  auto execute(const Command& command) {
    return bind().and_then(
        [&](const Binding& bound) { return bound.device->execute(bound.context_id, command); });
  }

  EventQueue<ibv_async_event>& async_events() { return *async_events_; }

  /// Objects that are still tracked when the context closes die with it, and are freed with it.
  void track(Tie& tie, void (*free_it)(Tie*));
  void forget(Tie& tie);

 private:
  Result<Binding> bind_locked();

  // objects.cpp has the locks, which all contexts share.
  Binding binding_;
  bool is_closed_ = false;
  std::unordered_map<Tie*, void (*)(Tie*)> ties_;
  std::unique_ptr<EventQueue<ibv_async_event>> async_events_;
  /// Stands in for the kernel's character device, since programs duplicate and examine `cmd_fd`.
  Descriptor commands_;
};

/// The tie between a public structure and the firmware's object.
struct Tie {
  /// Null once the object has been destroyed.
  runtime::Device* device = nullptr;
  adapter::Handle issued_handle = 0;
  Biography biography;

  bool is_live() const { return device != nullptr && !device->is_inherited(); }
};

/// A public structure, followed by the members that its extended form adds and by room for those
/// of newer headers.
template <typename Plain, typename Extended>
struct Extensible : Plain {
  Extensible() : Plain{} {}
  Extended& extended() { return *reinterpret_cast<Extended*>(static_cast<Plain*>(this)); }

  std::array<std::byte, sizeof(Extended) - sizeof(Plain) + 4 * sizeof(void*)> extension{};
};

/// Also a parent domain.
struct ProtectionDomain : ibv_pd, Tie {
  /// The program has promised that one thread at a time uses its queues.
  bool is_single_threaded = false;
  /// The code that called ibv_alloc_pd().
  const void* allocator = nullptr;
};
struct ThreadDomain : ibv_td, Tie {};
struct XrcDomain : ibv_xrcd, Tie {
  transport::XrcDomain id;
  std::atomic<std::uint32_t> held_qps = 0;
};
struct MemoryRegion : ibv_mr, Tie {
  const adapter::KeyObject* object = nullptr;
};
struct MemoryWindow : ibv_mw, Tie {};
struct DeviceMemory : ibv_dm, Tie {
  MutableBytes memory;
};
struct AddressHandle : transport::AddressHandle, Tie {};

struct CompletionQueue;

struct CompletionChannel : ibv_comp_channel {
  EventQueue<CompletionQueue*> events;
  runtime::EventSpin event_spin;
  /// That of its queues, once one has been armed.
  std::atomic<runtime::Device*> device = nullptr;
};

struct CompletionQueue final : transport::Listener, Extensible<ibv_cq, ibv_cq_ex>, Tie {
  void on_async_event(ibv_event_type type) override;
  void on_completion_event() override;

  adapter::CqObject* object = nullptr;
  std::atomic<std::uint32_t> completion_events_taken = 0;
  std::atomic<std::uint32_t> async_events_taken = 0;

  /// Held from ibv_start_poll() to ibv_end_poll(), if several threads may poll.
  SpinLock polling;
  bool is_shared = true;
  bool is_watched = false;
  transport::Completion current{};
  PollingHistory history;
};

struct SharedReceiveQueue final : transport::Listener, ibv_srq, Tie {
  SharedReceiveQueue() : ibv_srq{} {}
  void on_async_event(ibv_event_type type) override;

  adapter::SrqObject* object = nullptr;
  std::atomic<std::uint32_t> async_events_taken = 0;
};

struct QueuePair final : transport::Listener, Extensible<ibv_qp, ibv_qp_ex>, Tie {
  void on_async_event(ibv_event_type type) override;

  transport::QueuePair* object = nullptr;
  bool signals_all = false;
  bool is_watched = false;
  std::atomic<std::uint32_t> async_events_taken = 0;
  /// Null unless the program asked for ibv_wr_*.
  std::unique_ptr<WorkRequestBuilder> builder;

  /// An XRC receive QP has this in place of a tie and an object.
  struct {
    XrcDomain* domain = nullptr;
    std::uint64_t hold = 0;
  } xrc;
};

inline ProtectionDomain& behind(ibv_pd* pd) { return *static_cast<ProtectionDomain*>(pd); }
inline ThreadDomain& behind(ibv_td* td) { return *static_cast<ThreadDomain*>(td); }
inline XrcDomain& behind(ibv_xrcd* xrcd) { return *static_cast<XrcDomain*>(xrcd); }
inline MemoryWindow& behind(ibv_mw* mw) { return *static_cast<MemoryWindow*>(mw); }
inline DeviceMemory& behind(ibv_dm* dm) { return *static_cast<DeviceMemory*>(dm); }
inline MemoryRegion& behind(ibv_mr* mr) { return *static_cast<MemoryRegion*>(mr); }
inline AddressHandle& behind(ibv_ah* ah) { return *static_cast<AddressHandle*>(ah); }
inline CompletionQueue& behind(ibv_cq* cq) { return *static_cast<CompletionQueue*>(cq); }
inline SharedReceiveQueue& behind(ibv_srq* srq) { return *static_cast<SharedReceiveQueue*>(srq); }
inline QueuePair& behind(ibv_qp* qp) { return *static_cast<QueuePair*>(qp); }
inline CompletionChannel& behind(ibv_comp_channel* channel) {
  return *static_cast<CompletionChannel*>(channel);
}

constexpr const char* kind_of(const ibv_pd& /*object*/) { return "protection domain"; }
constexpr const char* kind_of(const ibv_td& /*object*/) { return "thread domain"; }
constexpr const char* kind_of(const ibv_xrcd& /*object*/) { return "XRC domain"; }
constexpr const char* kind_of(const ibv_mr& /*object*/) { return "region"; }
constexpr const char* kind_of(const ibv_mw& /*object*/) { return "window"; }
constexpr const char* kind_of(const ibv_dm& /*object*/) { return "device memory block"; }
constexpr const char* kind_of(const ibv_ah& /*object*/) { return "address handle"; }
constexpr const char* kind_of(const ibv_cq& /*object*/) { return "CQ"; }
constexpr const char* kind_of(const ibv_srq& /*object*/) { return "SRQ"; }
constexpr const char* kind_of(const ibv_qp& /*object*/) { return "QP"; }

/// Tells the checker, if there is one, that the program has named a destroyed or inherited object.
[[gnu::cold]] void note_dead_object(const Tie& tie);

/// False if the program has changed the handle, or has made up the structure. In that case this
/// reads a word of whatever follows it, and nothing else of the tie may be touched.
template <typename Public>
bool is_intact(Public* object) {
  if constexpr (requires { object->handle; }) {
    return object->handle == behind(object).issued_handle;
  } else {
    return true;
  }
}

/// The handle to give the firmware: 0, which it never issues, for an object that is missing,
/// destroyed, inherited or damaged.
template <typename Public>
adapter::Handle handle_of(Public* object) {
  if (object == nullptr || !is_intact(object)) return 0;
  const Tie& tie = behind(object);
  if (tie.is_live()) return tie.issued_handle;
  note_dead_object(tie);
  return 0;
}

inline adapter::Handle handle_of(ibv_pd* pd) {
  if (pd != nullptr) Context::of(pd->context).renew_if_default(behind(pd));
  return handle_of<ibv_pd>(pd);
}

template <typename Public>
std::optional<adapter::Handle> handle_if_given(Public* object) {
  return object != nullptr ? std::optional{handle_of(object)} : std::nullopt;
}

/// Sends a command about `object` through its context.
template <typename Public, typename Command>
auto execute(Public* object, const Command& command) {
  return require(object, "the object").and_then([&] {
    return Context::of(object->context).execute(command);
  });
}

/// Ties a new structure to the firmware's object, and gives it up to the program.
template <typename Wrapper>
Wrapper* hand_over(std::unique_ptr<Wrapper>& wrapper, adapter::Handle handle) {
  wrapper->issued_handle = handle;
  if constexpr (requires { wrapper->handle; }) wrapper->handle = handle;
  wrapper->device = Context::of(wrapper->context).bind()->device;
  Context::of(wrapper->context).track(*wrapper, [](Tie* left) {
    delete static_cast<Wrapper*>(left);
  });
  if (Watcher* watcher = Watcher::get()) {
    watcher->on_created(*wrapper, kind_of(*wrapper), wrapper->context);
    watcher->on_created(*wrapper);
  }
  return wrapper.release();
}

/// Frees a structure only after many others, so that a program which goes on using it gets errors
/// and does not corrupt its heap.
void quarantine(void* structure, void (*free_it)(void*));

template <typename Wrapper>
void retire(Wrapper& wrapper) {
  if constexpr (std::derived_from<Wrapper, Tie>) Context::of(wrapper.context).forget(wrapper);
  quarantine(&wrapper, [](void* old) { delete static_cast<Wrapper*>(old); });
}

/// Destroys the firmware's object, calls `before_retiring(wrapper)` and retires the structure.
/// An inherited object is the parent's, and is left alone.
template <typename Command, typename Public, typename Action>
Result<> destroy(Public* object, Action before_retiring) {
  SOFTHCA_TRY(require(object, "the object"));
  const Command command{handle_of(object)};
  if (!is_intact(object)) return execute(object, command);
  auto& wrapper = behind(object);
  if (wrapper.device != nullptr && wrapper.device->is_inherited()) return {};

  Watcher* watcher = wrapper.is_live() ? Watcher::get() : nullptr;
  if (watcher != nullptr) {
    watcher->before_destroy(wrapper, object);
    watcher->on_doomed(wrapper);
  }
  if (Result<> destroyed = execute(object, command); !destroyed) {
    if (watcher != nullptr) {
      watcher->on_kept(wrapper);
      watcher->after_destroy(wrapper, object, false);
    }
    return destroyed;
  }
  wrapper.device = nullptr;
  if (watcher != nullptr) watcher->on_destroyed(wrapper);
  before_retiring(wrapper);
  if (watcher != nullptr) watcher->after_destroy(wrapper, object, true);
  retire(wrapper);
  return {};
}

template <typename Command, typename Public>
Result<> destroy(Public* object) {
  return destroy<Command>(object, [](auto&) {});
}

}  // namespace softhca::preload
