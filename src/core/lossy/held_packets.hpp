#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "core/lossy/gap_report.hpp"
#include "core/wire/packet.hpp"

namespace softhca::transport {

/// A copy of a request packet that came before its turn.
struct HeldPacket {
  wire::Header header;
  /// The PSNs that it takes: more than one for a read.
  std::uint32_t packets = 0;
  std::vector<std::uint8_t> payload;
};

/// Bounds the memory that the responders of a shard hold, and recycles it.
class HoldPool {
 public:
  struct Return {
    HoldPool* pool;
    void operator()(HeldPacket* packet) const;
  };
  using Loan = std::unique_ptr<HeldPacket, Return>;

  /// Null if too many are out.
  Loan borrow();

 private:
  static constexpr std::uint32_t kMostOnLoan = 8192;
  static constexpr std::uint32_t kMostSpare = 1024;

  std::uint32_t on_loan_ = 0;
  std::vector<std::unique_ptr<HeldPacket>> spare_;
};

/// The packets that one responder keeps while it waits for a gap before them to be filled. None
/// is looked at until its turn, so to the rest of the responder they have merely come late.
class HeldPackets {
 public:
  HeldPackets(HoldPool& pool, Psn expected) : pool_{pool}, first_{expected} {}

  bool empty() const { return slots_.empty(); }

  /// A packet for which there is no room is as good as lost.
  void hold(const wire::Packet& request, std::uint32_t packets);
  /// Forgets what precedes `expected`, and gives up the packet with that PSN if it is here.
  HoldPool::Loan take(Psn expected);
  /// Counted from the PSN of the last take().
  GapReport report() const;

 private:
  static constexpr std::uint32_t kFurthest = 8192;

  HoldPool& pool_;
  /// The PSN of the first slot. The last slot is never empty.
  Psn first_;
  std::deque<HoldPool::Loan> slots_;
};

}  // namespace softhca::transport
