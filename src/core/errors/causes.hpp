// Every reason for which a work request can fail. These are facts, not text: tests compare the
// fields, and the catalogue has the wording. path_causes.hpp has the faults of the network.
//
// A number is what programs see in `vendor_err`, so it never changes and is never reused. All are
// above 0xff, clear of the syndromes of mlx5 adapters.
#pragma once

#include <cstdint>

#include "core/errors/cause.hpp"
#include "core/errors/facts.hpp"

namespace softhca::cause {

// Keys and memory.

struct UnknownKey {
  static constexpr std::uint32_t kNumber = 0x1101;
  Fact key, address = 0, is_byte_swapped = 0;
};
struct DeregisteredKey {
  static constexpr std::uint32_t kNumber = 0x1102;
  Fact key;
};
struct OtherDomain {
  static constexpr std::uint32_t kNumber = 0x1103;
  Fact key, key_domain, queue_domain;
};
struct MissingRight {
  static constexpr std::uint32_t kNumber = 0x1104;
  Fact key, needed, granted;
};
struct OutOfBounds {
  static constexpr std::uint32_t kNumber = 0x1105;
  Fact key, address, length, region_start, region_length;
};
struct MemoryUnmapped {
  static constexpr std::uint32_t kNumber = 0x1106;
  Fact address, length;
};
struct KeyOfOtherDevice {
  static constexpr std::uint32_t kNumber = 0x1107;
  Fact key;
  NameFact key_device, queue_device;
};
struct SwappedKey {
  static constexpr std::uint32_t kNumber = 0x1108;
  Fact key, is_rkey;
};

// Memory windows.

struct WindowNotBound {
  static constexpr std::uint32_t kNumber = 0x1201;
  Fact key;
};
struct WindowOfOtherQp {
  static constexpr std::uint32_t kNumber = 0x1202;
  Fact key, bound_qp, used_qp;
};
struct WindowAsLocalKey {
  static constexpr std::uint32_t kNumber = 0x1203;
  Fact key;
};
struct WindowStillBound {
  static constexpr std::uint32_t kNumber = 0x1204;
  Fact key;
};
struct CannotInvalidate {
  static constexpr std::uint32_t kNumber = 0x1205;
  Fact key;
};
struct EmptyWindow {
  static constexpr std::uint32_t kNumber = 0x1206;
  Fact key;
};
struct ZeroBasedBind {
  static constexpr std::uint32_t kNumber = 0x1207;
  Fact key;
};

// Lengths.

struct MessageTooLong {
  static constexpr std::uint32_t kNumber = 0x1301;
  Fact length, limit;
};
struct ReceiveTooSmall {
  static constexpr std::uint32_t kNumber = 0x1302;
  Fact arrived, capacity;
};
struct MtuMismatch {
  static constexpr std::uint32_t kNumber = 0x1303;
  Fact packet_payload, path_mtu;
};
struct LengthMismatch {
  static constexpr std::uint32_t kNumber = 0x1304;
  Fact announced, arrived;
};
struct AtomicLength {
  static constexpr std::uint32_t kNumber = 0x1305;
  Fact length;
};

// Requests that the responder may not execute.

struct OperationDisabled {
  static constexpr std::uint32_t kNumber = 0x1401;
  Fact needed, granted;
};
struct OpcodeOutOfOrder {
  static constexpr std::uint32_t kNumber = 0x1402;
  Fact opcode;
};
struct MisalignedAtomic {
  static constexpr std::uint32_t kNumber = 0x1403;
  Fact address;
};
struct TooManyReads {
  static constexpr std::uint32_t kNumber = 0x1404;
  Fact limit;
};
struct FlushFailed {
  static constexpr std::uint32_t kNumber = 0x1405;
  Fact address, length;
};
struct UnknownXrcQueue {
  static constexpr std::uint32_t kNumber = 0x1406;
  Fact srq, qp;
};
struct WrongQueueKey {
  static constexpr std::uint32_t kNumber = 0x1407;
  Fact given, own;
};
struct NoReceiveYet {
  static constexpr std::uint32_t kNumber = 0x1408;
};

// What the requester heard, or did not.

struct NoAnswer {
  static constexpr std::uint32_t kNumber = 0x1501;
  Fact peer_qp, psn, attempts;
};
struct PeerProcessGone {
  static constexpr std::uint32_t kNumber = 0x1502;
  Fact peer_qp, attempts;
};
struct OutOfSequence {
  static constexpr std::uint32_t kNumber = 0x1503;
  Fact peer_qp, expected_psn, sent_psn;
};
struct ReceiverNotReady {
  static constexpr std::uint32_t kNumber = 0x1504;
  Fact peer_qp, attempts, delay_us;
};
struct BadResponse {
  static constexpr std::uint32_t kNumber = 0x1505;
  Fact opcode, psn;
};
struct UnexplainedNak {
  static constexpr std::uint32_t kNumber = 0x1506;
  Fact peer_qp, syndrome;
};
struct PeerQpAbsent {
  static constexpr std::uint32_t kNumber = 0x1507;
  Fact peer_qp;
};
struct PeerNotReady {
  static constexpr std::uint32_t kNumber = 0x1508;
  Fact peer_qp, state;
};
struct PeerInError {
  static constexpr std::uint32_t kNumber = 0x1509;
  /// The cause is 0 if the peer's program asked for that state.
  Fact peer_qp, first_cause;
};
struct PeerOfOtherType {
  static constexpr std::uint32_t kNumber = 0x150a;
  Fact peer_qp, type;
};
struct PeerConnectedElsewhere {
  static constexpr std::uint32_t kNumber = 0x150b;
  /// The other QP is 0 if it is at another address.
  Fact peer_qp, other_qp;
};
struct WrongSourceGid {
  static constexpr std::uint32_t kNumber = 0x150c;
  Fact peer_qp;
  AddressFact wanted;
};
struct WrongDestinationGid {
  static constexpr std::uint32_t kNumber = 0x150d;
  Fact peer_qp;
  AddressFact wanted;
};
struct PacketsLost {
  static constexpr std::uint32_t kNumber = 0x150e;
  /// The requester adds the payload of the packet that it lost.
  Fact peer_qp, unacknowledged_psn, expected_psn, peer_port_mtu, payload;
};
struct ReceiverStalled {
  static constexpr std::uint32_t kNumber = 0x150f;
  Fact peer_qp, waited_ms;
};
struct PeerOnOtherPort {
  static constexpr std::uint32_t kNumber = 0x1510;
  Fact peer_qp, port;
};
struct SlowRnrTimer {
  static constexpr std::uint32_t kNumber = 0x1511;
  Fact peer_qp, waits, delay_ms;
};

// Flushes and queues.

struct FlushedOnRequest {
  static constexpr std::uint32_t kNumber = 0x1601;
};
struct FlushedAfterError {
  static constexpr std::uint32_t kNumber = 0x1602;
  Fact first_cause;
};
struct CompletionQueueOverrun {
  static constexpr std::uint32_t kNumber = 0x1603;
  Fact capacity;
};
struct WrongOpcode {
  static constexpr std::uint32_t kNumber = 0x1604;
  Fact opcode, qp_type;
};

// What fault rules do.

struct InjectedCompletion {
  static constexpr std::uint32_t kNumber = 0x1701;
};
struct InjectedQpError {
  static constexpr std::uint32_t kNumber = 0x1702;
};
struct DeviceFailed {
  static constexpr std::uint32_t kNumber = 0x1703;
  Fact is_removed;
};
struct InjectedReceiveError {
  static constexpr std::uint32_t kNumber = 0x1704;
};
struct InjectedCqError {
  static constexpr std::uint32_t kNumber = 0x1705;
};

}  // namespace softhca::cause
