// Everything that --check can say. The names appear in suppressions and JSON, so they never change.
#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/base/quantities.hpp"

namespace softhca::check {

enum class Check : std::uint8_t {
  kSendBufferChanged,
  kReceiveBufferShared,
  kMemoryReleased,
  kReleasedMemoryUsed,
  kRegionInUse,
  kStaleKey,
  kUnknownKey,
  kSwappedKeys,
  kNeverSignaled,
  kQueueOverrun,
  kCqOverrun,
  kLostWakeup,
  kUnacknowledgedEvents,
  kExcessAcknowledgement,
  kUnansweredDisconnect,
  kDestroyedObject,
  kDestroyedInUse,
  kInheritedObject,
  kMtuMismatch,
  kPsnMismatch,
  kReadDepthMismatch,
  kLoopbackDevice,
  kWindowRkey,
  kInUseAtTeardown,
  kRefusedCall,
  kAliveAtExit,
};

enum class Severity : std::uint8_t {
  kError,
  kWarning,  ///< Some programs do it on purpose. It fails the run all the same.
  kNote,     ///< Fails the run only if --fail-on names it.
};

struct CheckEntry {
  std::string_view name;
  Severity severity;
  /// Why a real adapter cares, and what to do.
  std::string_view why;
};

/// In the order of `Check`.
inline constexpr CheckEntry kChecks[] = {
    {"send-buffer-changed", Severity::kWarning,
     "an adapter reads the buffer some time after the post, and again if it must resend, so the "
     "peer may get the new bytes. Wait for the completion, or send inline"},
    {"receive-buffer-shared", Severity::kWarning,
     "an adapter fills receives as messages come, so the second may overwrite the first before "
     "the program has read it. Give each receive its own buffer"},
    {"memory-released", Severity::kError,
     "an adapter keeps the pages that it pinned. It may write into memory that has a new owner, "
     "and it does not see a new mapping at the same address. Call ibv_dereg_mr first"},
    {"released-memory-used", Severity::kError,
     "an adapter would transfer to or from the pages that it pinned, whatever is at this address "
     "now. Deregister the region, and register the new memory"},
    {"region-in-use", Severity::kWarning,
     "an adapter may use a request's buffer until the request has completed, and if the region is "
     "gone by then, the request fails and takes its QP down. Poll the completion first"},
    {"stale-key", Severity::kError,
     "the request fails and takes its QP down, or, once the adapter has reused the key, reaches "
     "other memory. Keep a region until every request that names it has completed"},
    {"unknown-key", Severity::kError,
     "the request fails and takes its QP down. Check the key's byte order, and that it is the "
     "lkey for local buffers and the rkey for remote ones"},
    {"swapped-keys", Severity::kError,
     "a region's two keys are equal on some adapters and differ on others. Give peers the rkey, "
     "and put the lkey in ibv_sge"},
    {"never-signaled", Severity::kError,
     "an adapter frees a request's slot only when its completion, or a later one, is polled, so "
     "this queue stays full for ever. Set IBV_SEND_SIGNALED at least once per queue depth"},
    {"queue-overrun", Severity::kWarning,
     "adapters round depths up differently, so code that does not count its requests fails on "
     "some. Count them against the depth granted, or poll and post again"},
    {"cq-overrun", Severity::kError,
     "completions are lost, and the CQ and all its QPs fail. Make the CQ as large as all the "
     "queues that feed it"},
    {"lost-wakeup", Severity::kWarning,
     "an adapter raises one event per ibv_req_notify_cq, and only for a completion that comes "
     "after it. Arm first, then poll until the CQ is empty, and only then sleep"},
    {"unacknowledged-events", Severity::kError,
     "the library makes a destroy wait until every event that was taken has been acknowledged, "
     "for ever if need be"},
    {"excess-acknowledgement", Severity::kError,
     "libibverbs makes a destroy wait until the two counts are equal, which they now may never "
     "be. Acknowledge each event once"},
    {"unanswered-disconnect", Severity::kNote,
     "the QP stays in RTS, so a program that waits only for a completion hangs. Watch the event "
     "channel too, and call rdma_disconnect when the event comes"},
    {"destroyed-object", Severity::kError,
     "the library frees the structure, so with a real adapter this is a use of freed memory"},
    {"destroyed-in-use", Severity::kWarning,
     "a destroy does not wait for other threads' posts and polls, so they race with the freeing of "
     "the queue. Stop those threads first"},
    {"inherited-object", Severity::kError,
     "a child shares the adapter's object with its parent but has only a copy of its queues, so "
     "using or destroying it damages the parent's. Make new objects after fork"},
    {"mtu-mismatch", Severity::kError,
     "small messages pass, and the first that exceeds the smaller MTU is rejected. Exchange the "
     "MTUs, and use the smaller at both ends"},
    {"psn-mismatch", Severity::kError,
     "the receiver takes the packets for duplicates or for the far side of a gap, so they are "
     "lost or time out. Each end's rq_psn must be the other's sq_psn"},
    {"read-depth-mismatch", Severity::kWarning,
     "a responder rejects reads and atomics beyond its max_dest_rd_atomic, which happens only "
     "under load. Keep max_rd_atomic within the peer's max_dest_rd_atomic"},
    {"loopback-device", Severity::kNote,
     "on Linux an id that is bound to a loopback address has no device, so its verbs and pd are "
     "null. Bind to an address of the adapter, or take the device from a connection's own id"},
    {"window-rkey", Severity::kWarning,
     "only some providers update mw->rkey when ibv_post_send binds a type 2 window; mlx5 and rxe "
     "leave the old key there. Use the key that went into bind_mw.rkey, or store it in mw->rkey"},
    {"in-use-at-teardown", Severity::kNote,
     "the program cannot know what became of those requests, and a late message would fail the QP. "
     "Move the QP to the error state and drain it, then destroy it, and then its regions"},
    {"refused-call", Severity::kNote,
     "a program that ignores the failure goes on without what it asked for, and an object whose "
     "destroy has failed stays alive. Destroy the objects that use it first"},
    {"alive-at-exit", Severity::kNote,
     "an adapter has a fixed number of each object, so a program that loses one for each "
     "connection or error runs out. Destroy what was made, on error paths too"},
};
static_assert(std::size(kChecks) == static_cast<std::size_t>(Check::kAliveAtExit) + 1);

constexpr const CheckEntry& entry_of(Check check) {
  return kChecks[static_cast<std::size_t>(check)];
}

constexpr std::string_view name_of(Severity severity) {
  if (severity == Severity::kError) return "error";
  return severity == Severity::kWarning ? "warning" : "note";
}

/// In the order of `Check`.
std::vector<std::string_view> check_names();

using CheckSet = std::bitset<std::size(kChecks)>;
/// Reads the value of --fail-on.
Parsed<CheckSet> parse_checks(std::string_view names);

}  // namespace softhca::check
