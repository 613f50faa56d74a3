// The RTRS messages in the captures of Linux's RNBD.
#pragma once

#include "core/wire/packet.hpp"
#include "support/capture.hpp"

namespace softhca::testing {

/// A SEND or a WRITE, put together from its packets.
struct CapturedMessage {
  bool is_from_client = false;
  bool is_write = false;
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::optional<std::uint32_t> immediate;
  std::optional<std::uint32_t> invalidated_key;
  std::vector<std::uint8_t> payload;
};

struct RtrsCapture {
  /// The private data of the first connection's request and reply.
  std::vector<std::uint8_t> connect_request;
  std::vector<std::uint8_t> connect_reply;
  std::vector<CapturedMessage> messages;
};

inline RtrsCapture read_rtrs_capture(const std::string& name) {
  constexpr std::size_t kRequestDataOffset = 200;
  constexpr std::size_t kReplyDataOffset = 60;

  RtrsCapture capture;
  const std::vector<CapturedPacket> packets = read_capture(name);
  for (const CapturedPacket& captured : packets) {
    wire::Packet packet;
    if (!wire::parse(Bytes{captured.datagram}.first(captured.datagram.size() - 4), packet)) {
      throw std::runtime_error{"a packet of " + name + " is malformed"};
    }
    const wire::Header& header = packet.header;
    const Bytes payload = packet.payload;
    if (&captured == &packets[0]) {
      capture.connect_request.assign(payload.begin() + kRequestDataOffset, payload.end());
    } else if (&captured == &packets[1]) {
      capture.connect_reply.assign(payload.begin() + kReplyDataOffset, payload.end());
    }
    if (header.dest_qp == Qpn{1} || header.opcode.kind() == wire::Kind::kAcknowledge) continue;

    if (header.opcode.has(wire::kFirst)) {
      capture.messages.push_back({.is_from_client = captured.source == packets[0].source,
                                  .is_write = header.opcode.kind() == wire::Kind::kWrite,
                                  .address = header.remote_address,
                                  .key = header.remote_key.value()});
    }
    CapturedMessage& message = capture.messages.back();
    message.payload.insert(message.payload.end(), payload.begin(), payload.end());
    if (header.opcode.has(wire::kImmediateHeader)) message.immediate = header.immediate;
    if (header.opcode.has(wire::kInvalidateHeader)) message.invalidated_key = header.immediate;
  }
  return capture;
}

}  // namespace softhca::testing
