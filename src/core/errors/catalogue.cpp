#include "core/errors/catalogue.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/errors/catalogue_entry.hpp"
#include "core/errors/causes.hpp"
#include "core/errors/names.hpp"

namespace softhca {
namespace {

using namespace cause;

std::string attempts(std::uint64_t count) {
  return fmt::format("{} attempt{}", count, count == 1 ? "" : "s");
}

constexpr std::array kEntries{
    entry<MessageTooLong>(
        "message-too-long", "the message is longer than the service allows",
        [](auto c) {
          return fmt::format("the message has {} bytes; the limit is {}", c.length, c.limit);
        },
        "Split the message. A datagram is limited to the port's MTU."),
    entry<ReceiveTooSmall>(
        "receive-too-small", "the message is longer than the receive buffer",
        [](auto c) {
          return fmt::format("at least {} bytes arrived for a receive buffer of {}", c.arrived,
                             c.capacity);
        },
        "Post larger receive buffers. A datagram needs 40 more bytes for its routing header."),
    entry<MtuMismatch>(
        "mtu-mismatch", "the two ends have different path MTUs",
        [](auto c) {
          return fmt::format(
              "the sender cuts packets of {} bytes, but the receiving QP's path MTU is {}",
              c.packet_payload, c.path_mtu);
        },
        "Give both ends the same path_mtu."),
    entry<LengthMismatch>(
        "length-mismatch", "a message's packets do not add up to its length",
        [](auto c) {
          return fmt::format("{} bytes were announced but {} came", c.announced, c.arrived);
        },
        "The peer's packets contradict each other. Check that both ends have the same path_mtu."),
    entry<AtomicLength>(
        "atomic-length", "an atomic request's buffer is not of 8 bytes",
        [](auto c) {
          return fmt::format("an atomic operation has {} bytes instead of 8", c.length);
        },
        "Give an atomic request a buffer of 8 bytes."),

    entry<OperationDisabled>(
        "operation-disabled", "the target QP does not allow the operation",
        [](auto c) {
          return fmt::format("the target QP lacks {}; it has {}", access_names(c.needed),
                             access_names(c.granted));
        },
        "Add the flag to qp_access_flags when the target QP goes to INIT. With rdma_cm, reads and "
        "atomics need responder_resources above 0."),
    entry<OpcodeOutOfOrder>(
        "opcode-out-of-order", "a packet cannot follow the one before it",
        [](auto c) {
          return fmt::format("opcode {:#04x} cannot follow the packet before", c.opcode);
        },
        "Check that rq_psn equals the peer's sq_psn, and that only one QP sends to this one."),
    entry<MisalignedAtomic>(
        "misaligned-atomic", "an atomic's address is not aligned",
        [](auto c) {
          return fmt::format("the atomic's address {:#x} is not 8-byte aligned", c.address);
        },
        "Align the target word to 8 bytes."),
    entry<TooManyReads>(
        "too-many-reads", "more reads and atomics are in flight than the target allows",
        [](auto c) {
          return fmt::format("the target QP takes only {} reads and atomics at a time", c.limit);
        },
        "Make the target's max_dest_rd_atomic at least the requester's max_rd_atomic, and not 0. "
        "With rdma_cm they are responder_resources and initiator_depth."),
    entry<FlushFailed>(
        "flush-failed", "memory could not be made persistent",
        [](auto c) {
          return fmt::format("{} bytes at {:#x} could not be made persistent", c.length, c.address);
        },
        "Check that the memory is still mapped, and the file system under it."),
    entry<UnknownXrcQueue>(
        "unknown-xrc-queue", "the XRC domain has no SRQ with that number",
        [](auto c) {
          return fmt::format("the XRC domain of QP {:#x} has no SRQ with number {:#x}", c.qp,
                             c.srq);
        },
        "Send the number from ibv_get_srq_num, of an SRQ in the same domain as the receiving QP."),
    entry<WrongQueueKey>(
        "wrong-qkey", "a datagram has another Q_Key than the QP that it is for, and is dropped",
        [](auto c) {
          return fmt::format("the datagram has Q_Key {:#x}, but the QP's is {:#x}", c.given, c.own);
        },
        "Set remote_qkey in the request to the qkey that the receiving QP was given at INIT."),
    entry<NoReceiveYet>(
        "no-receive-yet", "an unreliable QP's first message finds no receive, and is dropped",
        [](auto) { return std::string{"no receive was posted, and UC and UD do not send again"}; },
        "Post receives before telling the peer that it may send."),

    entry<NoAnswer>(
        "no-answer", "the peer answered neither the request nor the question why",
        [](auto c) {
          return fmt::format("QP {:#x} did not acknowledge PSN {:#x} in {}", c.peer_qp, c.psn,
                             attempts(c.attempts));
        },
        "Between hosts, check whether the peer's port or link is down. Then check that its host is "
        "up and has a route back, and that no firewall drops the RoCE UDP port in either "
        "direction. If the peer is not softhca, or retry_cnt is 0, check its QP's state and both "
        "QP numbers."),
    entry<PeerProcessGone>(
        "peer-process-gone", "no process on this host has the peer's QP",
        [](auto c) {
          return fmt::format("no process on this host and fabric has QP {:#x} ({})", c.peer_qp,
                             attempts(c.attempts));
        },
        "The peer has exited, runs as another user or on another --fabric, or dest_qp_num is "
        "wrong. A peer in a container or network namespace of its own needs its own address, and "
        "a --link other than local."),
    entry<OutOfSequence>(
        "out-of-sequence", "the peer expects another PSN",
        [](auto c) {
          return fmt::format(
              "QP {:#x} expects PSN {:#x}, and the oldest unacknowledged one is {:#x}", c.peer_qp,
              c.expected_psn, c.sent_psn);
        },
        "Make sq_psn equal to the peer's rq_psn. If they are equal, packets are being lost."),
    entry<ReceiverNotReady>(
        "receiver-not-ready", "the peer had no receive posted",
        [](auto c) {
          return fmt::format("the receive queue or SRQ of QP {:#x} was empty in {}{}", c.peer_qp,
                             attempts(c.attempts),
                             c.attempts == 1 ? "" : fmt::format(", {} us apart", c.delay_us));
        },
        "Post receives before the peer sends, or raise rnr_retry; 7 means for ever. "
        "With rdma_cm it is the rnr_retry_count that the receiver gives."),
    entry<BadResponse>(
        "bad-response", "a response does not fit its request",
        [](auto c) {
          return fmt::format("opcode {:#04x} does not answer the request at PSN {:#x}", c.opcode,
                             c.psn);
        },
        "Check that both ends have the same path_mtu, and that only one QP answers this one."),
    entry<UnexplainedNak>(
        "unexplained-nak", "a peer that is not softhca refused the request",
        [](auto c) {
          return fmt::format("QP {:#x} refused the request with syndrome {:#x} and gave no reason",
                             c.peer_qp, c.syndrome);
        },
        "Look at the peer's completions and events. Check the rkey, the range and the rights."),
    entry<PeerQpAbsent>(
        "peer-qp-absent", "the peer's process has no QP with that number",
        [](auto c) {
          return fmt::format("the peer's process is alive, but has no QP {:#x}", c.peer_qp);
        },
        "Check dest_qp_num, and that the peer does not destroy its QP before your work completes."),
    entry<PeerNotReady>(
        "peer-not-ready", "the peer's QP has not reached RTR",
        [](auto c) {
          return fmt::format("QP {:#x} is still in {}, so it drops every packet", c.peer_qp,
                             c.state == IBV_QPS_RESET ? "RESET" : "INIT");
        },
        "Wait until the peer's QP has reached RTR before sending to it."),
    entry<PeerInError>(
        "peer-in-error", "the peer's QP is in the error state",
        [](auto c) {
          return fmt::format("QP {:#x} is in ERR, {}", c.peer_qp,
                             c.first_cause == 0 ? "where its program put it"
                                                : "after error " + cause_title(c.first_cause));
        },
        "Look at the peer's first error, or at why it disconnected."),
    entry<PeerOfOtherType>(
        "peer-of-other-type", "the peer's QP is of another type",
        [](auto c) {
          const auto type = static_cast<ibv_qp_type>(std::min<Fact>(c.type, IBV_QPT_DRIVER));
          return fmt::format("QP {:#x} is of type {}", c.peer_qp, name_of(type));
        },
        "Give both ends the same qp_type, and check dest_qp_num."),
    entry<PeerConnectedElsewhere>(
        "peer-connected-elsewhere", "the peer's QP is connected to another QP",
        [](auto c) {
          return fmt::format(
              "QP {:#x} is connected to {}, and not to this one", c.peer_qp,
              c.other_qp == 0 ? "a QP at another address" : fmt::format("QP {:#x}", c.other_qp));
        },
        "Give each end the other's number as dest_qp_num."),
    entry<WrongSourceGid>(
        "wrong-source-gid", "this QP sends from a GID that the peer does not expect",
        [](auto c) {
          return fmt::format(
              "QP {:#x} takes packets only from {}, and this QP sends from another GID", c.peer_qp,
              c.wanted.text());
        },
        "Set sgid_index to the index of the GID that the peer was given as dgid."),
    entry<WrongDestinationGid>(
        "wrong-destination-gid", "this QP sends to a GID that is not that of the peer's QP",
        [](auto c) {
          return fmt::format("QP {:#x} has the GID {}, and this QP sends to another of that host's",
                             c.peer_qp, c.wanted.text());
        },
        "Set dgid to the GID that the peer chose with its sgid_index."),
    entry<PacketsLost>(
        "packets-lost", "the peer is healthy, but every attempt was lost",
        [](auto c) {
          constexpr Fact kFitsEthernet = 1024;
          return fmt::format(
              "QP {:#x} is ready and rightly addressed, but {} PSN {:#x} was lost each time{}",
              c.peer_qp,
              c.expected_psn == c.unacknowledged_psn ? "the packet with" : "the answer to",
              c.unacknowledged_psn,
              c.payload > kFitsEthernet
                  ? fmt::format("; a small packet passed, so a link may be too small for {} bytes",
                                c.payload)
                  : "");
        },
        "Check that path_mtu fits the network, and for fault rules. Raise retry_cnt or timeout."),
    entry<ReceiverStalled>(
        "receiver-stalled",
        "a request has long been waiting for a receive; this is a notice, and nothing has failed",
        [](auto c) {
          return fmt::format("the receive queue or SRQ of QP {:#x} has been empty for {} ms",
                             c.peer_qp, c.waited_ms);
        },
        "Post a receive at the peer. With rnr_retry 7, the request waits for ever."),
    entry<PeerOnOtherPort>(
        "peer-on-other-port", "the packets reach the peer's device by another port than its QP's",
        [](auto c) {
          return fmt::format(
              "QP {:#x} is on port {} of its device, and this QP's packets arrive by another",
              c.peer_qp, c.port);
        },
        "Use the port that is cabled to the peer's, and give dgid a GID of that port."),
    entry<SlowRnrTimer>(
        "slow-rnr-timer",
        "requests keep pausing for the peer's long RNR timer; this is a notice, and nothing has "
        "failed",
        [](auto c) {
          return fmt::format(
              "QP {:#x} has had no receive posted {} times, and its min_rnr_timer made "
              "each a pause of {} ms",
              c.peer_qp, c.waits, c.delay_ms);
        },
        "Post receives sooner, or lower min_rnr_timer at the peer with ibv_modify_qp: 12 is 0.64 "
        "ms. "
        "rdma_cm leaves it at 0, which is 655 ms."),

    entry<FlushedOnRequest>(
        "flushed-on-request", "the program moved the QP to the error state",
        [](auto) { return std::string{"the program moved the QP to the error state"}; },
        "This is the usual way to drain a QP, and rdma_disconnect does it too."),
    entry<FlushedAfterError>(
        "flushed-after-error", "an earlier error stopped the QP",
        [](auto c) {
          return fmt::format("an earlier error ({}) stopped the QP", cause_title(c.first_cause));
        },
        "Look for the first completion or event of this QP that is not a flush."),
    entry<CompletionQueueOverrun>(
        "cq-overrun", "a completion found its CQ full",
        [](auto c) {
          return fmt::format("a completion found all {} CQ entries in use", c.capacity);
        },
        "Size a CQ for all the queues that feed it, or poll it sooner."),
    entry<WrongOpcode>(
        "wrong-opcode", "the QP's type has no such operation",
        [](auto c) {
          return fmt::format("a {} QP cannot execute {}",
                             name_of(static_cast<ibv_qp_type>(c.qp_type)), opcode_name(c.opcode));
        },
        "A UD QP only sends, and a UC QP also writes. Reads and atomics need RC."),

    entry<InjectedCompletion>(
        "injected-completion", "a fault rule made the request fail",
        [](auto) { return std::string{"the fault rule complete= made the request fail"}; },
        "Nothing is wrong with the request. Check how the program recovers."),
    entry<InjectedQpError>(
        "injected-qp-error", "a fault rule made the QP fail",
        [](auto) { return std::string{"the fault rule qp-error made the QP fail"}; },
        "Nothing is wrong with the QP. Check how the program recovers."),
    entry<DeviceFailed>(
        "device-failed", "a fault rule made the device fail, or removed it",
        [](auto c) {
          return std::string{c.is_removed != 0
                                 ? "the fault rule device-removal took the device away"
                                 : "the fault rule fatal made the device fail"};
        },
        "Destroy the objects, close the device and open it again."),
    entry<InjectedReceiveError>(
        "injected-receive-error", "a fault rule made the receive fail",
        [](auto) { return std::string{"the fault rule receive-error made the receive fail"}; },
        "Nothing is wrong with the message or its receive. Check how both ends recover."),
    entry<InjectedCqError>(
        "injected-cq-error", "a fault rule made the CQ fail",
        [](auto) { return std::string{"the fault rule cq-error made a CQ of the QP fail"}; },
        "The CQ takes no more completions. Destroy it and its QPs, and make new ones."),
};
static_assert(is_in_order(kEntries));

std::array<std::span<const CatalogueEntry>, 3> parts_of_catalogue() {
  return {key_entries(), kEntries, path_entries()};
}

}  // namespace

std::vector<CatalogueEntry> catalogue() {
  std::vector<CatalogueEntry> all;
  for (const auto part : parts_of_catalogue()) all.insert(all.end(), part.begin(), part.end());
  return all;
}

const CatalogueEntry* find_in_catalogue(std::uint32_t number) {
  for (const auto part : parts_of_catalogue()) {
    const auto found = std::ranges::find(part, number, &CatalogueEntry::number);
    if (found != part.end()) return &*found;
  }
  return nullptr;
}

std::string cause_title(std::uint32_t number) {
  const CatalogueEntry* found = find_in_catalogue(number);
  return fmt::format("{:#x} {}", number, found != nullptr ? found->name : "unknown");
}

std::string describe(const Cause& cause) {
  const CatalogueEntry* found = find_in_catalogue(cause.number());
  return found != nullptr ? found->describe(cause) : fmt::format("cause {:#x}", cause.number());
}

}  // namespace softhca
