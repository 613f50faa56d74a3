#include "runtime/observe/capture.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "core/errors/catalogue.hpp"
#include "core/transport/diagnosis/explanation.hpp"
#include "core/wire/icrc.hpp"
#include "runtime/observe/packet_flow.hpp"
#include "runtime/observe/packet_remarks.hpp"

namespace softhca::runtime {
namespace {

using adapter::PacketRemark;

constexpr std::size_t kEthernetHeaderSize = 14;
constexpr std::uint16_t kCapturedSourcePort = 0xc000;

/// The operation of one packet of a run that has the operation `whole`.
wire::Operation operation_in_run(wire::Opcode whole, bool is_first, bool is_last) {
  using enum wire::Operation;
  const bool begins = is_first && whole.has(wire::kFirst);
  const bool ends = is_last && whole.has(wire::kLast);
  const bool has_immediate = whole.has(wire::kImmediateHeader);
  switch (whole.kind()) {
    case wire::Kind::kSend:
      if (!ends) return begins ? kSendFirst : kSendMiddle;
      if (whole.has(wire::kInvalidateHeader)) return kSendLastInvalidate;
      return has_immediate ? kSendLastImmediate : kSendLast;
    case wire::Kind::kWrite:
      if (!ends) return begins ? kWriteFirst : kWriteMiddle;
      return has_immediate ? kWriteLastImmediate : kWriteLast;
    default: return ends ? kReadResponseLast : begins ? kReadResponseFirst : kReadResponseMiddle;
  }
}

std::string comment_for(const wire::Packet& packet, PacketRemark remark) {
  // Wireshark does not know our own opcode.
  if (packet.header.opcode == wire::kExplanation && remark == PacketRemark::kNone) {
    const std::optional<Cause> cause = transport::parse_explanation(packet.payload);
    return cause ? fmt::format("cause {}: {}", cause_title(cause->number()), describe(*cause))
                 : "asks why there is no answer";
  }
  return std::string{text_of(remark)};
}

}  // namespace

bool Capture::open() {
  if (has_failed_ || file_) return !has_failed_;
  auto opened = CaptureFile::open(path_, SharedFile::Opening::kAppend);
  if (opened) return file_ = std::move(*opened), true;
  log_.notice(fmt::format("--pcap {}: {}", quote_word(path_), describe(opened.error())));
  has_failed_ = true;
  return false;
}

void Capture::remember(std::uint64_t fingerprint) {
  constexpr std::size_t kMostFlowsKept = 1 << 16;
  if (recorded_flows_.size() == kMostFlowsKept) recorded_flows_.clear();
  recorded_flows_.insert(fingerprint);
}

void Capture::record_sent(const wire::Path& path, const wire::Packet& packet, PacketRemark remark) {
  if (next_ != nullptr) next_->record_sent(path, packet, remark);
  if (path_.empty()) return;
  const std::scoped_lock lock{mutex_};
  if (!open()) return;
  const std::scoped_lock file_lock{*file_};
  if (const std::uint64_t flow = flow_of(path, packet); !recorded_flows_.contains(flow)) {
    file_->note_sender(flow);
    remember(flow);
  }
  write(path, packet, remark);
}

void Capture::record_received(const transport::Arrival& arrival) {
  if (next_ != nullptr) next_->record_received(arrival);
  if (path_.empty()) return;
  const std::uint64_t flow = flow_of(*arrival.path, arrival);
  const std::scoped_lock lock{mutex_};
  if (!open() || recorded_flows_.contains(flow)) return;
  const std::scoped_lock file_lock{*file_};
  if (file_->has_sender(flow)) return remember(flow);
  arrival.is_run() ? write_run(arrival) : write(*arrival.path, arrival, PacketRemark::kNone);
}

/// A local sender that does not capture sends many packets as one.
void Capture::write_run(const transport::Arrival& run) {
  for (std::uint32_t index = 0; index < run.packets(); ++index) {
    const bool is_last = index + 1 == run.packets();
    const Bytes rest = run.payload.subspan(std::size_t{index} * run.run_mtu);
    wire::Packet packet{run.header, is_last ? rest : rest.first(run.run_mtu)};
    packet.header.opcode = {run.header.opcode.service(),
                            operation_in_run(run.header.opcode, index == 0, is_last)};
    packet.header.psn += index;
    packet.header.ack_requested &= is_last;
    packet.header.solicited &= is_last;
    write(*run.path, packet, PacketRemark::kNone);
  }
}

/// The destination port is always the standard one, by which Wireshark knows the protocol.
void Capture::write(const wire::Path& path, const wire::Packet& packet, PacketRemark remark) {
  if (has_failed_) return;
  const bool is_ipv4 = path.destination.is_ipv4();
  const std::size_t ip_size = is_ipv4 ? wire::kIpv4HeaderSize : wire::kIpv6HeaderSize;
  const std::size_t size =
      wire::packet_size(packet.header.opcode, packet.payload.size()) + wire::kIcrcSize;
  frame_.assign(kEthernetHeaderSize + ip_size + wire::kUdpHeaderSize + size, 0);

  std::uint8_t* const ip = &frame_[kEthernetHeaderSize];
  store_be16(ip - 2, is_ipv4 ? 0x0800 : 0x86dd);
  std::ranges::copy(Bytes{wire::make_routing_header(path, size)}.last(ip_size), ip);
  std::uint8_t* const udp = ip + ip_size;
  store_be16(udp, kCapturedSourcePort);
  store_be16(udp + 2, kRocePort);
  store_be16(udp + 4, wire::kUdpHeaderSize + size);
  const MutableBytes datagram{udp + wire::kUdpHeaderSize, size};
  std::copy(packet.payload.begin(), packet.payload.end(),
            wire::write_headers(packet.header, packet.payload.size(), datagram.data(),
                                packet.partition_key));
  wire::write_icrc({path, kCapturedSourcePort, kRocePort}, 0, datagram);
  if (remark == PacketRemark::kCorrupted) datagram.back() ^= 1;

  if (file_->append(frame_, comment_for(packet, remark))) return;
  log_.notice(
      fmt::format("--pcap {}: cannot write more; the capture ends here", quote_word(path_)));
  has_failed_ = true;
}

}  // namespace softhca::runtime
