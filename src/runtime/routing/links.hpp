#pragma once

#include <map>

#include "core/ring/outgoing_rings.hpp"
#include "runtime/device/surroundings.hpp"
#include "runtime/directory/group_directory.hpp"
#include "runtime/links/udp/udp_link.hpp"

namespace softhca::runtime {

/// The ways out of one lane. It chooses a link for each peer, and keeps it for the next QP.
class Links {
 public:
  Links(const Surroundings& surroundings, transport::OutgoingRings& rings)
      : surroundings_{surroundings}, rings_{rings} {}

  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination);
  /// Refuses, and tells the user, if this host lacks something that the link needs.
  Result<> prepare(const wire::Path& path, Qpn destination);

  /// Sends the datagrams that the links have gathered.
  void flush() {
    if (udp_sender_) udp_sender_->flush();
  }
  bool has_unsent_datagrams() const { return udp_sender_ && !udp_sender_->is_empty(); }
  bool use_network() const { return udp_sender_ != nullptr; }

  void forget(transport::PeerId gone);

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
  transport::OutgoingRings& rings_;
  std::map<std::pair<Gid, adapter::Block>, std::shared_ptr<UdpLink>> udp_links_;
  std::size_t udp_links_in_use_ = 0;
  std::unique_ptr<GroupDirectory> groups_directory_;
  /// By source and group.
  std::map<std::pair<Gid, Gid>, LinkPointer> group_links_;
};

}  // namespace softhca::runtime
