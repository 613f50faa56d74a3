#pragma once

#include "config/hostility.hpp"
#include "core/transport/placer.hpp"

namespace softhca::runtime {

/// Lands the end of a write before the bytes in front of it, and pauses in between, so that a
/// thread which polls the last byte gets to see the gap.
class BackwardPlacer final : public transport::Placer {
 public:
  explicit BackwardPlacer(std::uint64_t seed) : dice_{seed, Hostility::kOutOfOrder} {}

  bool place(transport::DmaEngine& dma, const transport::Access& rest, Bytes data) override;

 private:
  Dice dice_;
  std::uint64_t writes_ = 0;
};

}  // namespace softhca::runtime
