#include "core/faults/traffic.hpp"

#include <vector>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::adapter {
namespace {

using enum wire::Operation;

template <typename... Operations>
constexpr TrafficKinds kinds_of(Operations... operations) {
  return ((TrafficKinds{1} << static_cast<unsigned>(operations)) | ...);
}

constexpr TrafficKinds kNakKind = TrafficKinds{1} << 32;
constexpr TrafficKinds kRnrNakKind = TrafficKinds{1} << 33;
constexpr TrafficKinds kCnpKind = TrafficKinds{1} << 34;
constexpr TrafficKinds kOtherKind = TrafficKinds{1} << 35;

/// The connection manager's messages are told apart by the attribute of their datagram.
constexpr std::size_t kAttributeOffset = 16;
constexpr unsigned kFirstCmAttribute = 0x10;
constexpr unsigned kLastCmAttribute = 0x18;
constexpr TrafficKinds cm_kind(unsigned attribute) {
  return TrafficKinds{1} << (40 + attribute - kFirstCmAttribute);
}

constexpr TrafficKinds kSendKinds =
    kinds_of(kSendFirst, kSendMiddle, kSendLast, kSendLastImmediate, kSendLastInvalidate, kSendOnly,
             kSendOnlyImmediate, kSendOnlyInvalidate);
constexpr TrafficKinds kWriteKinds = kinds_of(kWriteFirst, kWriteMiddle, kWriteLast,
                                              kWriteLastImmediate, kWriteOnly, kWriteOnlyImmediate);
constexpr TrafficKinds kResponseKinds =
    kinds_of(kReadResponseFirst, kReadResponseMiddle, kReadResponseLast, kReadResponseOnly);

constexpr TrafficKinds kDataKinds = kSendKinds | kWriteKinds | kResponseKinds;

struct NamedKinds {
  std::string_view name;
  TrafficKinds kinds;
};

constexpr NamedKinds kNamedKinds[] = {
    {"SEND", kSendKinds},
    {"SEND_WITH_IMM", kinds_of(kSendLastImmediate, kSendOnlyImmediate)},
    {"SEND_WITH_INV", kinds_of(kSendLastInvalidate, kSendOnlyInvalidate)},
    {"SEND_FIRST", kinds_of(kSendFirst)},
    {"SEND_MIDDLE", kinds_of(kSendMiddle)},
    {"SEND_LAST", kinds_of(kSendLast, kSendLastImmediate, kSendLastInvalidate)},
    {"SEND_ONLY", kinds_of(kSendOnly, kSendOnlyImmediate, kSendOnlyInvalidate)},
    {"WRITE", kWriteKinds},
    {"WRITE_WITH_IMM", kinds_of(kWriteLastImmediate, kWriteOnlyImmediate)},
    {"WRITE_FIRST", kinds_of(kWriteFirst)},
    {"WRITE_MIDDLE", kinds_of(kWriteMiddle)},
    {"WRITE_LAST", kinds_of(kWriteLast, kWriteLastImmediate)},
    {"WRITE_ONLY", kinds_of(kWriteOnly, kWriteOnlyImmediate)},
    {"READ", kinds_of(kReadRequest)},
    {"READ_REQUEST", kinds_of(kReadRequest)},
    {"READ_RESPONSE", kResponseKinds},
    {"READ_RESPONSE_FIRST", kinds_of(kReadResponseFirst)},
    {"READ_RESPONSE_MIDDLE", kinds_of(kReadResponseMiddle)},
    {"READ_RESPONSE_LAST", kinds_of(kReadResponseLast)},
    {"READ_RESPONSE_ONLY", kinds_of(kReadResponseOnly)},
    {"ATOMIC", kinds_of(kCompareSwap, kFetchAdd)},
    {"ATOMIC_CMP_AND_SWP", kinds_of(kCompareSwap)},
    {"COMPARE_SWAP", kinds_of(kCompareSwap)},
    {"ATOMIC_FETCH_AND_ADD", kinds_of(kFetchAdd)},
    {"FETCH_ADD", kinds_of(kFetchAdd)},
    {"ATOMIC_ACKNOWLEDGE", kinds_of(kAtomicAcknowledge)},
    {"ATOMIC_WRITE", kinds_of(kAtomicWrite)},
    {"FLUSH", kinds_of(kFlush)},
    {"ACKNOWLEDGE", kinds_of(kAcknowledge) | kNakKind | kRnrNakKind},
    {"ACK", kinds_of(kAcknowledge)},
    {"NAK", kNakKind},
    {"RNR_NAK", kRnrNakKind},
    {"CNP", kCnpKind},
    {"CM", cm_kind(kLastCmAttribute + 1) - cm_kind(kFirstCmAttribute)},
    {"REQ", cm_kind(0x10)},
    {"MRA", cm_kind(0x11)},
    {"REJ", cm_kind(0x12)},
    {"REP", cm_kind(0x13)},
    {"RTU", cm_kind(0x14)},
    {"DREQ", cm_kind(0x15)},
    {"DREP", cm_kind(0x16)},
    {"SIDR_REQ", cm_kind(0x17)},
    {"SIDR_REP", cm_kind(0x18)},
};

TrafficKinds kind_of_packet(const wire::Header& header, Bytes payload) {
  if (header.opcode == wire::kCnp) return kCnpKind;
  if (header.opcode == wire::kExplanation) return kOtherKind;
  if (header.dest_qp == kManagementQpn) {
    if (payload.size() < kAttributeOffset + 2) return kOtherKind;
    const unsigned attribute = load_be16(&payload[kAttributeOffset]);
    return attribute >= kFirstCmAttribute && attribute <= kLastCmAttribute ? cm_kind(attribute)
                                                                           : kOtherKind;
  }
  if (header.opcode.kind() == wire::Kind::kAcknowledge) {
    if (header.syndrome.type() == wire::Syndrome::Type::kNak) return kNakKind;
    if (header.syndrome.type() == wire::Syndrome::Type::kReceiverNotReady) return kRnrNakKind;
  }
  return kinds_of(header.opcode.operation());
}

}  // namespace

Traffic Traffic::of_packet(const Gid& destination, const wire::Header& header, Bytes payload,
                           PortNumber port) {
  const TrafficKinds kind = kind_of_packet(header, payload);
  const bool has_data = (kind & kDataKinds) != 0 && !payload.empty();
  return {destination, header.source_qp, header.opcode.service(), kind, port, has_data};
}

Traffic Traffic::of_request(const Gid& destination, Qpn qp, wire::Opcode only, PortNumber port) {
  return {destination, qp, only.service(), kinds_of(only.operation()), port};
}

std::string_view Traffic::packet_noun() const {
  static constexpr NamedKinds kNouns[] = {
      {"ACK of packet", kinds_of(kAcknowledge, kAtomicAcknowledge)},
      {"NAK of packet", kNakKind},
      {"RNR NAK of packet", kRnrNakKind},
      {"READ response", kResponseKinds},
      {"CNP", kCnpKind},
      {"explanation", kOtherKind},
      {"REQ message", cm_kind(0x10)},
      {"MRA message", cm_kind(0x11)},
      {"REJ message", cm_kind(0x12)},
      {"REP message", cm_kind(0x13)},
      {"RTU message", cm_kind(0x14)},
      {"DREQ message", cm_kind(0x15)},
      {"DREP message", cm_kind(0x16)},
      {"SIDR_REQ message", cm_kind(0x17)},
      {"SIDR_REP message", cm_kind(0x18)},
  };
  for (const NamedKinds& noun : kNouns) {
    if ((noun.kinds & kind) != 0) return noun.name;
  }
  return "packet";
}

bool OpcodeFilter::selects_receives() const {
  return (kinds & kinds_of(kSendFirst, kSendOnly, kSendOnlyImmediate, kSendOnlyInvalidate,
                           kWriteLastImmediate, kWriteOnlyImmediate)) != 0;
}

bool OpcodeFilter::selects_data() const { return (kinds & kDataKinds) != 0; }

bool OpcodeFilter::selects_requests() const {
  return (kinds & kinds_of(kSendOnly, kSendOnlyImmediate, kSendOnlyInvalidate, kWriteOnly,
                           kWriteOnlyImmediate, kReadRequest, kCompareSwap, kFetchAdd, kFlush,
                           kAtomicWrite)) != 0;
}

Parsed<OpcodeFilter> parse_opcode_filter(std::string_view name) {
  std::string_view rest = name;
  OpcodeFilter filter;
  remove_prefix_ignoring_case(rest, "IBV_WR_");
  if (remove_prefix_ignoring_case(rest, "RC_")) filter.service = wire::Service::kRc;
  if (remove_prefix_ignoring_case(rest, "UC_")) filter.service = wire::Service::kUc;
  if (remove_prefix_ignoring_case(rest, "UD_")) filter.service = wire::Service::kUd;
  if (remove_prefix_ignoring_case(rest, "XRC_")) filter.service = wire::Service::kXrc;
  remove_prefix_ignoring_case(rest, "RDMA_");
  remove_prefix_ignoring_case(rest, "CM_");

  std::vector<std::string_view> names;
  for (const NamedKinds& named : kNamedKinds) {
    if (equal_ignoring_case(rest, named.name)) filter.kinds = named.kinds;
    names.push_back(named.name);
  }
  if (filter.kinds != 0) return filter;
  return tl::unexpected{fmt::format(
      "{} is not an opcode such as SEND, WRITE, READ, READ_RESPONSE, ATOMIC, ACK, NAK, CNP or CM{}",
      quote_word(name), did_you_mean(upper_case(rest), names))};
}

}  // namespace softhca::adapter
