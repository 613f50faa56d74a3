#include "preload/check/checks.hpp"

namespace softhca::check {
namespace {

using enum Severity;

constexpr CheckEntry kChecks[] = {
    {"send-buffer-changed", kWarning,
     "an adapter reads the buffer some time after the post, and again if it must resend, so the "
     "peer may get the new bytes. Wait for the completion, or send inline"},
    {"receive-buffer-shared", kWarning,
     "an adapter fills receives as messages come, so the second may overwrite the first before "
     "the program has read it. Give each receive its own buffer"},
    {"memory-released", kError,
     "an adapter keeps the pages that it pinned. It may write into memory that has a new owner, "
     "and it does not see a new mapping at the same address. Call ibv_dereg_mr first"},
    {"released-memory-used", kError,
     "an adapter would transfer to or from the pages that it pinned, whatever is at this address "
     "now. Deregister the region, and register the new memory"},
    {"stale-key", kError,
     "the request fails and takes its QP down, or, once the adapter has reused the key, reaches "
     "other memory. Keep a region until every request that names it has completed"},
    {"unknown-key", kError,
     "the request fails and takes its QP down. Check the key's byte order, and that it is the "
     "lkey for local buffers and the rkey for remote ones"},
    {"swapped-keys", kError,
     "a region's two keys are equal on some adapters and differ on others. Give peers the rkey, "
     "and put the lkey in ibv_sge"},
    {"never-signaled", kError,
     "an adapter frees a request's slot only when its completion, or a later one, is polled, so "
     "this queue stays full for ever. Set IBV_SEND_SIGNALED at least once per queue depth"},
    {"queue-overrun", kWarning,
     "adapters round depths up differently, so code that does not count its requests fails on "
     "some. Count them against the depth granted, or poll and post again"},
    {"cq-overrun", kError,
     "completions are lost, and the CQ and all its QPs fail. Make the CQ as large as all the "
     "queues that feed it"},
    {"lost-wakeup", kWarning,
     "an adapter raises one event per ibv_req_notify_cq, and only for a completion that comes "
     "after it. Arm first, then poll until the CQ is empty, and only then sleep"},
    {"unacknowledged-events", kError,
     "the library makes a destroy wait until every event that was taken has been acknowledged, "
     "for ever if need be"},
    {"excess-acknowledgement", kError,
     "libibverbs makes a destroy wait until the two counts are equal, which they now may never "
     "be. Acknowledge each event once"},
    {"destroyed-object", kError,
     "libibverbs frees the structure, so with a real adapter this is a use of freed memory"},
    {"inherited-object", kError,
     "a child shares the adapter's object with its parent but has only a copy of its queues, so "
     "using or destroying it damages the parent's. Make new objects after fork"},
    {"mtu-mismatch", kError,
     "small messages pass, and the first that exceeds the smaller MTU is rejected. Exchange the "
     "MTUs, and use the smaller at both ends"},
    {"psn-mismatch", kError,
     "the receiver takes the packets for duplicates or for the far side of a gap, so they are "
     "lost or time out. Each end's rq_psn must be the other's sq_psn"},
    {"read-depth-mismatch", kWarning,
     "a responder rejects reads and atomics beyond its max_dest_rd_atomic, which happens only "
     "under load. Keep max_rd_atomic within the peer's max_dest_rd_atomic"},
    {"refused-call", kNote, ""},
    {"alive-at-exit", kNote, ""},
};
static_assert(std::size(kChecks) == static_cast<std::size_t>(Check::kAliveAtExit) + 1);

}  // namespace

std::span<const CheckEntry> all_checks() { return kChecks; }

const CheckEntry& entry_of(Check check) { return kChecks[static_cast<std::size_t>(check)]; }

std::string_view name_of(Severity severity) {
  if (severity == kError) return "error";
  return severity == kWarning ? "warning" : "note";
}

}  // namespace softhca::check
