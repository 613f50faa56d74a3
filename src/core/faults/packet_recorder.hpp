#pragma once

#include "core/transport/link.hpp"

namespace softhca::adapter {

/// What fault rules did to a packet that was sent.
enum class PacketRemark : std::uint8_t {
  kNone,
  kDropped,
  kCorrupted,
  kDuplicate,
  kReordered,
  kPortDown,
};

/// Whether the packet never reaches the wire. A corrupted one does, and fails its checksum.
constexpr bool is_lost(PacketRemark remark) {
  return remark == PacketRemark::kDropped || remark == PacketRemark::kPortDown;
}

/// Sees the packets that pass through a tap.
class PacketRecorder {
 public:
  virtual ~PacketRecorder() = default;

  /// Whether the recorder needs a tap even where no fault rule does.
  virtual bool is_on() const = 0;
  /// Called before the receiver can have the packet.
  virtual void record_sent(const wire::Path& path, const wire::Packet& packet,
                           PacketRemark remark) = 0;
  virtual void record_received(const transport::Arrival& arrival) = 0;
};

}  // namespace softhca::adapter
