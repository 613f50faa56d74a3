// The packet by which a process tells its peers that their silence is its own fault. It travels as
// wire::kExplanation, which other RoCE peers drop, and is too short to be taken for a cause.
#pragma once

#include <array>
#include <optional>

#include "core/base/time.hpp"
#include "core/wire/icrc.hpp"
#include "core/wire/packet.hpp"

namespace softhca::runtime {

struct BusyNotice {
  static constexpr std::size_t kPayloadSize = 8;
  using Datagram = std::array<std::uint8_t, wire::kBaseHeaderSize + kPayloadSize + wire::kIcrcSize>;

  static bool is_one(const wire::Packet& packet) {
    return packet.header.opcode == wire::kExplanation && packet.payload.size() == kPayloadSize;
  }
  /// `packet` must be one.
  static BusyNotice parse(const wire::Packet& packet);
  Datagram write(const wire::Envelope& envelope, Qpn destination) const;

  /// Which of its host's sockets the sender reads.
  std::uint8_t slot = 0;
  /// For how long packets have been waiting there.
  Duration lag{};
  /// That socket has dropped packets since the last notice.
  bool has_overflowed = false;
  /// The sender has heard of an overflow at the receiver, and so is alive and can be reached.
  bool confirms_overflow = false;

  bool operator==(const BusyNotice&) const = default;
};

/// Decides when a process sends notices. They add to the load of which they tell, so they are the
/// rarer the more peers it has, and the longer a lag has lasted.
class NoticeSchedule {
 public:
  /// `drops` is the socket's count so far, which may be that of an earlier process.
  explicit NoticeSchedule(std::uint32_t drops) : drops_told_{drops} {}

  bool has_news(Duration lag, std::uint32_t drops) const {
    return lag != Duration{} || drops != drops_told_;
  }
  /// The notice to send to each of `peers` now, if any.
  std::optional<BusyNotice> take_due(Duration lag, std::uint32_t drops, std::size_t peers,
                                     Instant now);

 private:
  std::uint32_t drops_told_;
  Instant last_sent_{};
};

}  // namespace softhca::runtime
