#include "sim/network/fault_stage.hpp"

namespace softhca::sim {
namespace {

/// Long enough for a few packets to overtake, on any data centre's cable.
constexpr Duration kReorderingDelay = 10us;

}  // namespace

FaultStage::FaultStage(Scheduler& scheduler, std::uint64_t seed,
                       std::span<const adapter::FaultRule> rules, Sink& host)
    : scheduler_{scheduler}, plan_{seed}, line_{scheduler, host} {
  for (const adapter::FaultRule& rule : rules) plan_.add(rule, scheduler.now());
}

void FaultStage::accept(FramePtr frame) {
  // The frame may have left its payload behind, but the parser wants room for its padding.
  std::array<std::uint8_t, wire::kMaxHeaderSize + 4> headers{};
  std::copy_n(frame->bytes.begin(), frame->opcode().header_size(), headers.begin());
  wire::Packet packet;
  wire::parse(headers, packet);
  const auto traffic = adapter::Traffic::of_packet(frame->path.destination, packet.header, {});
  const adapter::PacketFate fate =
      plan_.judge_packet(traffic, frame->wire_size(), scheduler_.now());

  // The checksum would reject a corrupted packet.
  if (fate.is_dropped || fate.is_corrupted) {
    ++dropped_;
    return;
  }
  if (fate.is_marked && frame->mark()) ++marked_;
  const Duration delay = fate.queueing + fate.delay + (fate.is_reordered ? kReorderingDelay : 0ns);
  if (fate.is_duplicated) line_.launch(std::make_unique<Frame>(*frame), delay);
  line_.launch(std::move(frame), delay);
}

}  // namespace softhca::sim
