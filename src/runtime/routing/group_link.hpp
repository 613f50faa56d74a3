#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/base/time.hpp"
#include "core/transport/link.hpp"

namespace softhca::runtime {

/// The way to a multicast group: a copy for each shard on this host that has a member, and one
/// for the network. It is full while any of those links is.
class GroupLink final : public transport::Link, public std::enable_shared_from_this<GroupLink> {
 public:
  using Branches = std::vector<std::shared_ptr<Link>>;

  /// `look_up` is called, with the shard unlocked, when a packet finds the last answer older than
  /// the directory's lease. The link is full until that has called set_branches().
  explicit GroupLink(std::function<void(GroupLink&)> look_up)
      : Link{{}}, look_up_{std::move(look_up)} {}

  void set_branches(Branches branches, Instant asked);

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override;
  void commit() override;

 private:
  std::function<void(GroupLink&)> look_up_;
  bool is_looking_up_ = false;
  Branches branches_;
  Instant expiry_{};
  /// The packet that asked for an answer may use it after its lease, or a slow machine sent none.
  Instant expiry_for_first_packet_{};
  /// Where each branch wants the payload.
  std::vector<std::uint8_t*> places_;
  std::uint32_t payload_size_ = 0;
  std::array<std::uint8_t, wire::kMaxMtu> payload_{};
};

}  // namespace softhca::runtime
