// What stands behind each structure that a program holds.
#pragma once

#include "os/event_queue.hpp"
#include "os/fork.hpp"
#include "runtime/device/device.hpp"

namespace softhca::check {
struct Stack;
}

namespace softhca::preload {

class WorkRequestBuilder;

/// The part of a context that its objects need. verbs/context.hpp has the rest.
struct ContextBase : verbs_context {
  static ContextBase& of(ibv_context* context) {
    return *static_cast<ContextBase*>(reinterpret_cast<verbs_context*>(
        reinterpret_cast<char*>(context) - offsetof(verbs_context, context)));
  }

  std::unique_ptr<EventQueue<ibv_async_event>> async_events;
};

/// `qp` is the number of the QP that the event is about, if it is about one.
void raise_event(EventQueue<ibv_async_event>& queue, const ibv_async_event& event, Qpn qp = {});

/// What --check keeps about every object. A forked child can still read it.
struct ObjectTrace {
  /// Null unless the checker has seen the object made.
  const char* kind = nullptr;
  const check::Stack* created = nullptr;
  const check::Stack* destroyed = nullptr;
  bool has_lost_context = false;

  // Threads meet at these two, through atomic_ref.
  /// The destroy that is in progress, or null.
  const check::Stack* destroying = nullptr;
  /// The posts, polls and armings that are.
  std::uint32_t calls = 0;
};

/// What --check and --hostile keep about a CQ, under its shard's lock.
struct PollingHistory {
  std::uint64_t polls = 0;
  bool was_found_empty = false;
  bool wants_only_solicited = false;
  const check::Stack* armed = nullptr;

  /// How many more completions polls are sure to find. An event vouches for all before it.
  std::uint64_t promised = 0;
  /// The completions up to this one have had their chance to be hidden. Those of them that are not
  /// promised stay out of sight until `hidden_until`.
  std::uint64_t considered = 0;
  Instant hidden_until = kNever;
  std::uint64_t flushes_seen = 0;

  /// A completion that stays out of sight for one poll, so that it races with the arming.
  struct ArmRace {
    std::uint64_t completion;
    Duration delay;
    bool has_emptied_poll = false;
  };
  std::optional<ArmRace> arm_race;
  /// The completions up to this one have had their chance to race, or have been vouched for.
  std::uint64_t past_racing = 0;

  /// How long the next event is held back. It needs no lock.
  std::atomic<Duration> lateness_of_event{};

  // These name what a choice of --hostile is about.
  std::uint64_t taken = 0;
  std::uint64_t failures = 0;
  /// Since a completion was last taken.
  std::uint64_t armings_in_vain = 0;
  /// Whether its successful completions are, once that has been chosen.
  std::optional<bool> is_scrambled;

  /// The program can know that the next `count` completions are there, so none may be hidden.
  void vouch_for(std::uint64_t count) {
    promised = count;
    past_racing = std::max(past_racing, taken + count);
    arm_race.reset();
  }
};

/// What --hostile keeps about a QP or an SRQ.
struct PostingHistory {
  std::uint64_t sends = 0;
  std::atomic<std::uint64_t> receives = 0;
  /// Whether it has requests that late-read has yet to release.
  std::atomic<bool> is_held = false;
};

/// What links a public structure to the firmware's object.
struct ObjectHandle {
  static constexpr std::uint32_t kNoGeneration = ~0U;

  /// Null once the object has been destroyed.
  runtime::Device* device = nullptr;
  adapter::Handle issued_handle = 0;
  /// The fork_generation() in which it is alive.
  std::uint32_t generation = kNoGeneration;
  ObjectTrace trace;

  bool is_live() const { return generation == fork_generation(); }
  bool is_inherited() const { return device != nullptr && generation != fork_generation(); }

  void attach(runtime::Device* owner, adapter::Handle handle) {
    device = owner;
    issued_handle = handle;
    generation = fork_generation();
  }
  void detach() {
    generation = kNoGeneration;
    device = nullptr;
  }
};

/// A public structure, followed by the members that its extended form adds and by room for those
/// of newer headers.
template <typename Plain, typename Extended>
struct Extensible : Plain {
  Extensible() : Plain{} {}
  Extended& extended() { return *reinterpret_cast<Extended*>(static_cast<Plain*>(this)); }

  std::array<std::byte, sizeof(Extended) - sizeof(Plain) + 4 * sizeof(void*)> extension{};
};

/// Stands for a parent domain too.
struct ProtectionDomain : ibv_pd, ObjectHandle {
  /// The program has promised that one thread at a time uses its queues.
  bool is_single_threaded = false;
  /// The code that called ibv_alloc_pd().
  const void* allocator = nullptr;
};
struct ThreadDomain : ibv_td, ObjectHandle {};
struct XrcDomain : ibv_xrcd, ObjectHandle {
  transport::XrcDomain id;
  std::atomic<std::uint32_t> held_qps = 0;
};
struct MemoryRegion : ibv_mr, ObjectHandle {
  const adapter::KeyObject* object = nullptr;
};
struct MemoryWindow : ibv_mw, ObjectHandle {};
struct DeviceMemory : ibv_dm, ObjectHandle {
  MutableBytes memory;
};
struct AddressHandle : transport::AddressHandle, ObjectHandle {};

struct CompletionQueue;

struct CompletionChannel : ibv_comp_channel {
  EventQueue<CompletionQueue*> events;
};

struct CompletionQueue final : transport::Listener, Extensible<ibv_cq, ibv_cq_ex>, ObjectHandle {
  void on_async_event(ibv_event_type type) override;
  void on_completion_event() override;

  adapter::CqObject* object = nullptr;
  /// Where the latest poll found it.
  std::atomic<runtime::DeviceShard*> shard = nullptr;
  std::atomic<std::uint32_t> completion_events_taken = 0;
  std::atomic<std::uint32_t> async_events_taken = 0;

  /// Held from ibv_start_poll() to ibv_end_poll(), if several threads may poll.
  SpinLock polling;
  bool is_shared = true;
  bool is_instrumented = false;
  transport::Completion current{};
  PollingHistory history;
  /// Set by --check. It runs under the shard's lock.
  void (*on_overrun)(const CompletionQueue& cq) = nullptr;
};

struct SharedReceiveQueue final : transport::Listener, ibv_srq, ObjectHandle {
  SharedReceiveQueue() : ibv_srq{} {}
  void on_async_event(ibv_event_type type) override;

  adapter::SrqObject* object = nullptr;
  PostingHistory posting;
  std::atomic<std::uint32_t> async_events_taken = 0;
};

struct QueuePair final : transport::Listener, Extensible<ibv_qp, ibv_qp_ex>, ObjectHandle {
  void on_async_event(ibv_event_type type) override;

  bool is_signaled_write(const ibv_send_wr& wr) const {
    return wr.opcode == IBV_WR_RDMA_WRITE &&
           (signals_all || (wr.send_flags & IBV_SEND_SIGNALED) != 0);
  }

  transport::QueuePair* object = nullptr;
  runtime::DeviceShard* shard = nullptr;
  bool signals_all = false;
  bool is_instrumented = false;
  std::atomic<std::uint32_t> async_events_taken = 0;
  /// Null unless the program asked for ibv_wr_*. Unlike a unique_ptr, this can destroy a type that
  /// is only declared.
  std::shared_ptr<WorkRequestBuilder> builder;

  PostingHistory posting;

  /// An XRC receive QP has this in place of a device and an object.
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
inline CompletionQueue& behind(ibv_cq* cq) { return static_cast<CompletionQueue&>(*cq); }
inline SharedReceiveQueue& behind(ibv_srq* srq) { return *static_cast<SharedReceiveQueue*>(srq); }
inline QueuePair& behind(ibv_qp* qp) { return static_cast<QueuePair&>(*qp); }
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

}  // namespace softhca::preload
