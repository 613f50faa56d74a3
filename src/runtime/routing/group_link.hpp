#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/base/time.hpp"
#include "core/transport/link.hpp"

namespace softhca::runtime {

/// The way to a multicast group: a copy for each shard on this host that has a member, and one
/// for the network. It is full while any of those links is.
class GroupLink final : public transport::Link {
 public:
  using Branches = std::vector<std::shared_ptr<Link>>;

  /// `find_branches` is asked again whenever its last answer is older than the directory's lease.
  explicit GroupLink(std::function<Branches()> find_branches)
      : Link{{}}, find_branches_{std::move(find_branches)} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override;
  void commit() override;

 private:
  std::function<Branches()> find_branches_;
  Branches branches_;
  Instant expiry_{};
  /// Where each branch wants the payload.
  std::vector<std::uint8_t*> places_;
  std::uint32_t payload_size_ = 0;
  std::array<std::uint8_t, wire::kMaxMtu> payload_{};
};

}  // namespace softhca::runtime
