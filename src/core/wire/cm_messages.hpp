// The messages of the InfiniBand connection manager (CM). "Local" always means the sender.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "core/base/gid.hpp"
#include "core/base/numbers.hpp"

namespace softhca::wire {

/// Communication identifier: one side's name for a connection.
enum class CommId : std::uint32_t { kNone = 0 };

/// What an MRA or a REJ answers.
enum class Subject : std::uint8_t { kRequest = 0, kReply = 1, kOther = 2 };

enum class CmTransport : std::uint8_t { kRc = 0, kUc = 1, kRd = 2, kExtended = 3 };

/// The reasons that have a use on RoCE. A peer may send any other number.
enum class RejectReason : std::uint16_t {
  kTimeout = 4,
  kInvalidCommId = 6,
  kInvalidServiceId = 8,
  kStaleConnection = 10,
  kInvalidGid = 12,
  kInvalidMtu = 26,
  kConsumer = 28,
  kUnsupportedVendorOption = 35,
};

enum class SidrStatus : std::uint8_t { kSuccess = 0, kNoSuchService = 1, kRejected = 2 };

/// Enhanced connection establishment (ECE): options that only their vendor understands.
struct Ece {
  std::uint32_t vendor = 0;
  std::uint32_t options = 0;
  bool operator==(const Ece&) const = default;
};

template <std::size_t Size>
using Octets = std::array<std::uint8_t, Size>;

/// Connect request. Its timeouts are in the encoding of decode_timeout().
struct Req {
  static constexpr std::uint16_t kAttribute = 0x10;
  static constexpr std::uint8_t kExtendedXrc = 1;

  CommId local_id{};
  std::uint64_t service_id = 0;
  std::uint64_t guid = 0;
  Qpn qpn;
  /// Where the receiver of this message starts sending.
  Psn starting_psn;
  CmTransport transport = CmTransport::kRc;
  std::uint8_t extended_transport = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  bool flow_control = false;
  bool srq = false;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  std::uint8_t remote_response_timeout = 0;
  std::uint8_t local_response_timeout = 0;
  std::uint8_t max_cm_retries = 0;
  std::uint16_t pkey = 0xffff;
  /// As enum ibv_mtu.
  std::uint8_t mtu = 0;
  std::uint16_t local_lid = 0xffff;
  std::uint16_t remote_lid = 0xffff;
  Gid local_gid;
  Gid remote_gid;
  std::uint32_t flow_label = 0;
  std::uint8_t packet_rate = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t ack_timeout = 0;
  Ece ece;
  Octets<92> private_data{};
};

/// Message receipt acknowledgement: "I have it; wait longer for my answer".
struct Mra {
  static constexpr std::uint16_t kAttribute = 0x11;

  CommId local_id{};
  CommId remote_id{};
  Subject subject = Subject::kRequest;
  std::uint8_t service_timeout = 0;
};

/// Connect reject.
struct Rej {
  static constexpr std::uint16_t kAttribute = 0x12;

  CommId local_id{};
  CommId remote_id{};
  Subject subject = Subject::kRequest;
  RejectReason reason = RejectReason::kConsumer;
  std::uint8_t information_length = 0;
  Octets<72> information{};
  Octets<148> private_data{};
};

/// Connect reply.
struct Rep {
  static constexpr std::uint16_t kAttribute = 0x13;

  CommId local_id{};
  CommId remote_id{};
  std::uint64_t guid = 0;
  Qpn qpn;
  /// An XRC target's QP travels in the field of the end-to-end context.
  Qpn xrc_qpn;
  /// Where the receiver of this message starts sending.
  Psn starting_psn;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t target_ack_delay = 0;
  bool flow_control = false;
  bool srq = false;
  std::uint8_t rnr_retry_count = 0;
  Ece ece;
  Octets<196> private_data{};
};

/// Ready to use.
struct Rtu {
  static constexpr std::uint16_t kAttribute = 0x14;

  CommId local_id{};
  CommId remote_id{};
};

/// Disconnect request.
struct Dreq {
  static constexpr std::uint16_t kAttribute = 0x15;

  CommId local_id{};
  CommId remote_id{};
  Qpn remote_qpn;
};

/// Disconnect reply.
struct Drep {
  static constexpr std::uint16_t kAttribute = 0x16;

  CommId local_id{};
  CommId remote_id{};
};

/// Service ID resolution (SIDR) request: which datagram QP serves this port?
struct SidrReq {
  static constexpr std::uint16_t kAttribute = 0x17;

  CommId local_id{};
  std::uint16_t pkey = 0xffff;
  std::uint64_t service_id = 0;
  Octets<216> private_data{};
};

/// Service ID resolution reply.
struct SidrRep {
  static constexpr std::uint16_t kAttribute = 0x18;

  CommId remote_id{};
  SidrStatus status = SidrStatus::kSuccess;
  Qpn qpn;
  std::uint64_t service_id = 0;
  std::uint32_t qkey = 0;
  Ece ece;
  Octets<136> private_data{};
  std::uint8_t information_length = 0;
  Octets<72> information{};
};

using CmBody = std::variant<Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep>;

struct CmMessage {
  std::uint64_t transaction = 0;
  CmBody body;
};

}  // namespace softhca::wire
