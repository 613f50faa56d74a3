// Links that stand in for a route that there is not, or is not yet.
#pragma once

#include <array>
#include <vector>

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

/// Stands for a link while its route is being found. It is full to all but one explanation, which
/// has no queue pair to send it again.
class ProvisionalLink final : public transport::Link {
 public:
  ProvisionalLink() : Link{{.is_provisional = true}} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t /*mtu*/) override {
    if (is_committed_ || header.opcode != wire::kExplanation) return nullptr;
    path_ = path;
    header_ = header;
    payload_.resize(payload_size);
    return payload_.data();
  }
  void commit() override { is_committed_ = true; }
  transport::PeerState peer_state() override { return transport::PeerState::kBeingAsked; }

  void pass_on(Link& successor) const {
    std::uint8_t* place =
        is_committed_ ? successor.begin(path_, header_, payload_.size(), wire::kMinMtu) : nullptr;
    if (place == nullptr) return;
    std::copy(payload_.begin(), payload_.end(), place);
    successor.commit();
  }

 private:
  bool is_committed_ = false;
  wire::Path path_;
  wire::Header header_;
  std::vector<std::uint8_t> payload_;
};

}  // namespace softhca::runtime
