#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "core/base/gid.hpp"
#include "core/transport/counters.hpp"
#include "runtime/ports/ingress.hpp"

namespace softhca::runtime {

struct GidEntry {
  Gid gid;
  std::string interface;
  std::uint32_t interface_index = 0;
  /// False for an address that we made up because the interface lacks it. UDP cannot use those.
  bool is_assigned = true;
};

/// A device's port, as the host's network interfaces define it: its addresses, its state, and the
/// count of the packets that got no further.
///
/// GID 0 is link-local and GID 1 is the interface's IPv4 address. The host's other addresses
/// follow. An entry keeps its index for the life of the process.
class Port {
 public:
  static constexpr std::uint32_t kGidTableSize = 128;

  /// Devices on one interface have the same addresses, and GUIDs that differ by `device_index`.
  explicit Port(const Settings& settings, std::uint32_t device_index = 0);

  const std::string& interface() const { return interface_; }
  std::uint32_t interface_index() const { return interface_index_; }
  std::uint32_t interface_mtu() const { return interface_mtu_; }
  /// The largest payload of a packet.
  std::uint32_t mtu() const { return mtu_; }
  std::uint64_t guid() const { return guid_; }

  bool is_down() const { return is_down_; }
  /// Returns whether that is a change.
  bool set_down(bool is_down) { return is_down_.exchange(is_down) != is_down; }

  /// For a packet that is thrown away before it reaches a shard.
  void count_discard(bool is_intact) { ++(is_intact ? dropped_ : damaged_); }
  /// For a packet that admits() has refused. Returns what to tell the user, for the first alone.
  std::optional<std::string> count_refusal(const Ingress& ingress, const Gid& source);
  transport::Counters discards() const;

  /// False under --link local and --netdev lo.
  bool hears_other_hosts() const;
  /// Whether --link and --netdev let packets of other hosts in through that interface.
  bool listens_on(std::uint32_t interface_index) const;
  /// Whether a packet from `source` may reach this process.
  bool admits(const Ingress& ingress, const Gid& source) const;
  /// What is known of a packet from another host, given only that it was admitted.
  Ingress ingress_of_admitted() const;
  /// The option that keeps an interface out, such as "--netdev eth0".
  std::string restriction() const;

  std::optional<GidEntry> entry(std::uint32_t index) const;
  std::vector<GidEntry> entries() const;

  /// Nothing unless the address is this host's. One that is new to the table is added. That takes a
  /// look at every interface, so this is not for the data path.
  std::optional<std::uint32_t> index_of(const Gid& address);
  /// The same, but goes by the table as it is.
  std::optional<std::uint32_t> find(const Gid& address) const;
  /// Looks for addresses that the host has gained.
  void refresh();

 private:
  void add(GidEntry entry);
  bool is_known_to_be_foreign(const Gid& address);

  bool is_local_only_;
  /// Whether the user named the interface, and so ruled the others out.
  bool is_bound_to_interface_;
  std::uint16_t udp_port_;
  std::string interface_;
  std::uint32_t interface_index_ = 0;
  std::uint32_t interface_mtu_ = 1500;
  std::uint32_t mtu_ = 0;
  std::uint64_t guid_ = 0;

  std::atomic<bool> is_down_ = false;
  std::atomic<std::uint64_t> dropped_ = 0;
  std::atomic<std::uint64_t> damaged_ = 0;
  std::atomic<bool> has_refused_ = false;

  mutable std::mutex mutex_;
  std::vector<GidEntry> entries_;
  /// Addresses that have been looked for within the last second.
  std::set<Gid> foreign_;
  Instant foreign_expiry_{};
};

}  // namespace softhca::runtime
