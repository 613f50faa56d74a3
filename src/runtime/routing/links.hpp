#pragma once

#include <map>

#include "runtime/device/surroundings.hpp"
#include "runtime/directory/group_directory.hpp"
#include "runtime/links/ring/ring_link.hpp"
#include "runtime/links/udp/udp_link.hpp"

namespace softhca::runtime {

/// The ways out of one lane. It chooses a link for each peer, and keeps it for the next QP.
class Links {
 public:
  explicit Links(const Surroundings& surroundings) : surroundings_{surroundings} {}

  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination);
  /// Refuses, and tells the user, if this host lacks something that the link needs.
  Result<> prepare(const wire::Path& path, Qpn destination);

  /// Sends what the links have gathered.
  void flush() {
    while (!unpublished_.empty()) unpublished_.pop_front()->publish();
    if (udp_sender_) udp_sender_->flush();
  }
  bool has_unsent_packets() const {
    return !unpublished_.empty() || (udp_sender_ && !udp_sender_->is_empty());
  }
  bool use_network() const { return udp_sender_ != nullptr; }

  /// Returns whether any peer was woken.
  bool nudge_idle_readers(Instant now);
  void forget(const Peer& gone);

 private:
  using LinkPointer = std::shared_ptr<transport::Link>;

  Result<LinkPointer> find_link(const wire::Path& path, Qpn destination);
  Result<LinkPointer> ring_to(Qpn destination);
  Result<LinkPointer> udp_to(const Gid& address, Qpn destination, bool is_local);
  LinkPointer group_link(const wire::Path& path);
  Result<> prepare_sender(const Gid& address);
  LinkPointer unreachable(const std::string& reason) const;
  tl::unexpected<Refusal> complain(const Refusal& refusal) const;
  void drop_idle_udp_links();
  bool is_assigned(std::optional<std::uint32_t> gid_index) const;

  const Surroundings& surroundings_;
  std::unique_ptr<UdpSender> udp_sender_;
  IntrusiveList<RingLink> unpublished_;
  /// By the first QP number of the peer's shard.
  std::map<Qpn, std::shared_ptr<RingLink>> rings_;
  std::map<std::pair<Gid, adapter::Block>, std::shared_ptr<UdpLink>> udp_links_;
  std::size_t udp_links_in_use_ = 0;
  std::unique_ptr<GroupDirectory> groups_directory_;
  /// By source and group.
  std::map<std::pair<Gid, Gid>, LinkPointer> group_links_;
};

}  // namespace softhca::runtime
