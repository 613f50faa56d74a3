#pragma once

#include <array>

#include "core/transport/link.hpp"

namespace softhca::runtime {

/// A link to a peer that cannot be reached. As on a real network, packets just vanish.
class VoidLink final : public transport::Link {
 public:
  explicit VoidLink(transport::PeerState state) : Link{{.window_bytes = kWindow}}, state_{state} {}

  std::uint8_t* begin(const wire::Path&, const wire::Header&, std::uint32_t,
                      std::uint32_t) override {
    return payload_.data();
  }
  void commit() override {}
  transport::PeerState peer_state() override { return state_; }

 private:
  /// Keeps a long message from being copied whole on every retry.
  static constexpr std::uint32_t kWindow = 256 * 1024;

  transport::PeerState state_;
  /// Nobody reads this.
  std::array<std::uint8_t, wire::kMaxMtu> payload_{};
};

}  // namespace softhca::runtime
