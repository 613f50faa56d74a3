#include "runtime/links/udp/busy_notice.hpp"

#include <algorithm>

namespace softhca::runtime {
namespace {

// The payload is the lag in microseconds, the slot, these flags and two reserved bytes.
constexpr std::uint8_t kHasOverflowed = 1;
constexpr std::uint8_t kConfirmsOverflow = 2;

}  // namespace

BusyNotice BusyNotice::parse(const wire::Packet& packet) {
  const Bytes payload = packet.payload;
  return {.slot = payload[4],
          .lag = std::chrono::microseconds{load_be32(payload.data())},
          .has_overflowed = (payload[5] & kHasOverflowed) != 0,
          .confirms_overflow = (payload[5] & kConfirmsOverflow) != 0};
}

BusyNotice::Datagram BusyNotice::write(const wire::Envelope& envelope, Qpn destination) const {
  Datagram datagram{};
  std::uint8_t* payload = wire::write_headers(
      {.opcode = wire::kExplanation, .dest_qp = destination}, kPayloadSize, datagram.data());
  store_be32(payload, std::min<std::int64_t>(lag / 1us, UINT32_MAX));
  payload[4] = slot;
  payload[5] = (has_overflowed ? kHasOverflowed : 0) | (confirms_overflow ? kConfirmsOverflow : 0);
  wire::write_icrc(envelope, 0, datagram);
  return datagram;
}

std::optional<BusyNotice> NoticeSchedule::take_due(Duration lag, std::uint32_t drops,
                                                   std::size_t peers, Instant now) {
  // A thread that only waits for its turn at a processor is back sooner than this.
  constexpr Duration kShortestRest = 8ms;
  // Well within the time for which LinkLoad believes a report.
  constexpr Duration kLongestRest = 100ms;
  const Duration rest_for_peers = static_cast<std::int64_t>(peers) * 1ms;
  const Duration rest = std::clamp(std::max(rest_for_peers, lag / 3), kShortestRest, kLongestRest);
  const bool has_overflowed = drops != drops_told_;
  if (now - last_sent_ < rest || (lag < rest && !has_overflowed)) return std::nullopt;
  last_sent_ = now;
  drops_told_ = drops;
  return BusyNotice{.lag = lag, .has_overflowed = has_overflowed};
}

}  // namespace softhca::runtime
