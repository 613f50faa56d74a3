#include "base/catalogue.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/causes.hpp"
#include "base/names.hpp"

namespace softhca {
namespace {

using namespace cause;
using fmt::format;

template <CauseFacts T, typename Wording>
constexpr CatalogueEntry entry(std::string_view name, Wording /*wording*/,
                               std::string_view advice) {
  return {T::kNumber, name, [](const Cause& cause) { return Wording{}(*cause.as<T>()); }, advice};
}

constexpr std::array kEntries{
    entry<UnknownKey>(
        "unknown-key", [](auto c) { return format("no region or window has key {:#x}", c.key); },
        "Check that the key comes from the process that owns the memory, and its byte order."),
    entry<DeregisteredKey>(
        "deregistered-key",
        [](auto c) { return format("the region with key {:#x} has been deregistered", c.key); },
        "Keep a region registered until every request that uses it has completed."),
    entry<OtherDomain>(
        "other-domain",
        [](auto c) {
          return format("key {:#x} belongs to protection domain {}, but the queue is in domain {}",
                        c.key, c.key_domain, c.queue_domain);
        },
        "Register the memory in the protection domain of the queue that uses it."),
    entry<MissingRight>(
        "missing-right",
        [](auto c) {
          return format("key {:#x} lacks {}; it has {}", c.key, access_names(c.needed & ~c.granted),
                        access_names(c.granted));
        },
        "Add the missing IBV_ACCESS_ flag where the memory is registered or the window is bound."),
    entry<OutOfBounds>(
        "out-of-bounds",
        [](auto c) {
          return format("{} bytes at {:#x} are outside key {:#x}, which covers {} bytes at {:#x}",
                        c.length, c.address, c.key, c.region_length, c.region_start);
        },
        "Check the offset and length, and that the address was not truncated or byte-swapped."),
    entry<MemoryUnmapped>(
        "memory-unmapped",
        [](auto c) {
          return format("{} bytes at {:#x} are registered, but not mapped with the rights needed",
                        c.length, c.address);
        },
        "Deregister memory before freeing, unmapping or protecting it."),

    entry<WindowNotBound>(
        "window-not-bound",
        [](auto c) { return format("key {:#x} names a window that is not bound with it", c.key); },
        "A window's key stops working when it is invalidated or bound again; use the newest."),
    entry<WindowOfOtherQp>(
        "window-of-other-qp",
        [](auto c) {
          return format("the window with key {:#x} was bound through QP {:#x}, not QP {:#x}", c.key,
                        c.bound_qp, c.used_qp);
        },
        "Use a type 2 window only through the QP that bound it."),
    entry<WindowAsLocalKey>(
        "window-as-local-key",
        [](auto c) { return format("key {:#x} names a window, where a region is needed", c.key); },
        "Use the lkey of the region; a window's key is for peers only."),
    entry<WindowStillBound>(
        "window-still-bound",
        [](auto c) { return format("the type 2 window with key {:#x} is still bound", c.key); },
        "Invalidate the window before binding it again."),
    entry<CannotInvalidate>(
        "cannot-invalidate",
        [](auto c) { return format("key {:#x} does not name a type 2 window", c.key); },
        "Only type 2 windows can be invalidated. Deregister a region; rebind a type 1 window."),
    entry<EmptyWindow>(
        "empty-window",
        [](auto c) { return format("the type 2 window {:#x} was bound with length 0", c.key); },
        "Give the window a length. To unbind it, invalidate its key."),
    entry<ZeroBasedBind>(
        "zero-based-bind",
        [](auto c) { return format("the bind of window {:#x} cannot be zero-based", c.key); },
        "Neither a type 1 window nor the region under a window may be zero-based."),

    entry<MessageTooLong>(
        "message-too-long",
        [](auto c) {
          return format("the message has {} bytes; the limit is {}", c.length, c.limit);
        },
        "Split the message. A datagram is limited to the port's MTU."),
    entry<ReceiveTooSmall>(
        "receive-too-small",
        [](auto c) {
          return format("at least {} bytes arrived for a receive buffer of {}", c.arrived,
                        c.capacity);
        },
        "Post larger receive buffers. A datagram needs 40 more bytes for its routing header."),
    entry<MtuMismatch>(
        "mtu-mismatch",
        [](auto c) {
          return format("a packet has {} bytes of payload, but the receiving QP's path MTU is {}",
                        c.packet_payload, c.path_mtu);
        },
        "Give both ends the same path_mtu."),
    entry<LengthMismatch>(
        "length-mismatch",
        [](auto c) {
          return format("{} bytes were announced but {} came", c.announced, c.arrived);
        },
        "The peer's packets contradict each other. Check that both ends have the same path_mtu."),
    entry<AtomicLength>(
        "atomic-length",
        [](auto c) { return format("an atomic operation has {} bytes instead of 8", c.length); },
        "Give an atomic request a buffer of exactly 8 bytes."),

    entry<OperationDisabled>(
        "operation-disabled",
        [](auto c) {
          return format("the target QP lacks {}; it has {}", access_names(c.needed),
                        access_names(c.granted));
        },
        "Add the flag to qp_access_flags when the target QP goes to INIT."),
    entry<OpcodeOutOfOrder>(
        "opcode-out-of-order",
        [](auto c) { return format("opcode {:#04x} cannot follow the packet before", c.opcode); },
        "Check that rq_psn equals the peer's sq_psn, and that only one QP sends to this one."),
    entry<MisalignedAtomic>(
        "misaligned-atomic",
        [](auto c) {
          return format("the atomic's address {:#x} is not 8-byte aligned", c.address);
        },
        "Align the target word to 8 bytes."),
    entry<TooManyReads>(
        "too-many-reads",
        [](auto c) {
          return format("the target QP takes only {} reads and atomics at a time", c.limit);
        },
        "Make the target's max_dest_rd_atomic at least the requester's max_rd_atomic, and not 0."),
    entry<FlushFailed>(
        "flush-failed",
        [](auto c) {
          return format("{} bytes at {:#x} could not be made persistent", c.length, c.address);
        },
        "Check that the memory is still mapped, and the file system under it."),
    entry<UnknownXrcQueue>(
        "unknown-xrc-queue",
        [](auto c) {
          return format("the XRC domain of QP {:#x} has no SRQ with number {:#x}", c.qp, c.srq);
        },
        "Send the number from ibv_get_srq_num, of an SRQ in the same domain as the receiving QP."),

    entry<NoAnswer>(
        "no-answer",
        [](auto c) {
          return format("QP {:#x} did not acknowledge PSN {:#x} in {} attempts", c.peer_qp, c.psn,
                        c.attempts);
        },
        "Check that the peer QP exists, has reached RTR and is not in error, and that each end "
        "has the other's GID and QP number."),
    entry<PeerProcessGone>(
        "peer-process-gone",
        [](auto c) {
          return format("no process on this host and fabric has QP {:#x} ({} attempts)", c.peer_qp,
                        c.attempts);
        },
        "The peer has exited, runs as another user or on another --fabric, or dest_qp_num is "
        "wrong."),
    entry<OutOfSequence>(
        "out-of-sequence",
        [](auto c) {
          return format("QP {:#x} expects PSN {:#x}, and the oldest unacknowledged one is {:#x}",
                        c.peer_qp, c.expected_psn, c.sent_psn);
        },
        "Make sq_psn equal to the peer's rq_psn. If they are equal, packets are being lost."),
    entry<ReceiverNotReady>(
        "receiver-not-ready",
        [](auto c) {
          return format("QP {:#x} had no receive posted in {} attempts, {} us apart", c.peer_qp,
                        c.attempts, c.delay_us);
        },
        "Post receives before the peer sends, or raise rnr_retry; 7 means for ever."),
    entry<BadResponse>(
        "bad-response",
        [](auto c) {
          return format("opcode {:#04x} does not answer the request at PSN {:#x}", c.opcode, c.psn);
        },
        "Check that both ends have the same path_mtu, and that only one QP answers this one."),
    entry<UnexplainedNak>(
        "unexplained-nak",
        [](auto c) {
          return format("QP {:#x} refused the request with syndrome {:#x} and gave no reason",
                        c.peer_qp, c.syndrome);
        },
        "Look at the peer's completions and events. Check the rkey, the range and the rights."),

    entry<FlushedOnRequest>(
        "flushed-on-request",
        [](auto) { return std::string{"the program moved the QP to the error state"}; },
        "This is the usual way to drain a QP, and rdma_disconnect does it too."),
    entry<FlushedAfterError>(
        "flushed-after-error",
        [](auto c) { return format("an earlier error ({:#x}) stopped the QP", c.first_cause); },
        "Look for the first completion or event of this QP that is not a flush."),
    entry<CompletionQueueOverrun>(
        "cq-overrun",
        [](auto c) { return format("a completion found all {} CQ entries in use", c.capacity); },
        "Size a CQ for all the queues that feed it, or poll it sooner."),
};

static_assert(std::ranges::adjacent_find(kEntries, std::greater_equal{}, &CatalogueEntry::number) ==
                  kEntries.end(),
              "numbers are unique and in order");

}  // namespace

std::span<const CatalogueEntry> catalogue() { return kEntries; }

const CatalogueEntry* find_in_catalogue(std::uint32_t number) {
  const auto* found = std::ranges::find(kEntries, number, &CatalogueEntry::number);
  return found == kEntries.end() ? nullptr : found;
}

std::string describe(const Cause& cause) {
  const CatalogueEntry* found = find_in_catalogue(cause.number());
  return found != nullptr ? found->describe(cause) : format("cause {:#x}", cause.number());
}

}  // namespace softhca
