#include "runtime/ports/port.hpp"

#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>

#include <fmt/format.h>

#include "core/wire/packet.hpp"
#include "os/clock.hpp"
#include "os/interfaces.hpp"
#include "os/no_cancel.hpp"

namespace softhca::runtime {
namespace {

constexpr const char* kLoopbackInterface = "lo";

/// As Linux reckons it: room for IPv6, UDP, the longest transport headers and the checksum.
std::uint32_t mtu_that_fits(std::uint32_t interface_mtu) {
  constexpr std::uint32_t kOverhead = 96;
  std::uint32_t mtu = wire::kMaxMtu;
  while (mtu > wire::kMinMtu && mtu + kOverhead > interface_mtu) mtu /= 2;
  return mtu;
}

/// The modified EUI-64 (extended unique identifier) of an interface's link address.
std::uint64_t guid_of(const std::array<std::uint8_t, 6>& mac) {
  std::array<std::uint8_t, 8> bytes{mac[0], mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
  bytes[0] ^= 2;
  return load_be64(bytes.data());
}

Gid link_local_address(std::uint64_t guid) {
  Gid gid;
  store_be16(gid.bytes.data(), 0xfe80);
  store_be64(&gid.bytes[8], guid);
  return gid;
}

}  // namespace

Port::Port(const Settings& settings, std::uint32_t device_index)
    : is_local_only_{settings.link == LinkMode::kLocal},
      is_bound_to_interface_{!settings.netdev.empty()},
      udp_port_{settings.port} {
  const NoCancel guard;
  const std::vector<Interface> interfaces = list_interfaces();
  const Interface chosen = choose_interface(interfaces, settings.netdev);
  interface_ = chosen.name;
  interface_index_ = chosen.index;
  interface_mtu_ = mtu_of_interface(chosen.name).value_or(interface_mtu_);
  mtu_ = settings.mtu.value_or(mtu_that_fits(interface_mtu_));
  guid_ = guid_of(chosen.mac) ^ std::uint64_t{device_index} << 24;

  const auto link_local = std::ranges::find_if(chosen.addresses, &Gid::is_link_local);
  const bool has_link_local = link_local != chosen.addresses.end();
  add({has_link_local ? *link_local : link_local_address(guid_of(chosen.mac)), interface_,
       interface_index_, has_link_local});

  const Gid loopback = Gid::from_ipv4(INADDR_LOOPBACK);
  const GidEntry loopback_entry{loopback, kLoopbackInterface, Ingress::kLoopback,
                                has_address(interfaces, loopback)};
  const auto ipv4 = std::ranges::find_if(chosen.addresses, &Gid::is_ipv4);
  add(ipv4 != chosen.addresses.end() ? GidEntry{*ipv4, interface_, interface_index_}
                                     : loopback_entry);
  for (const Gid& address : chosen.addresses) add({address, interface_, interface_index_});
  add(loopback_entry);
  refresh();
}

bool Port::hears_other_hosts() const {
  return !is_local_only_ && (!is_bound_to_interface_ || interface_index_ != Ingress::kLoopback);
}

bool Port::listens_on(std::uint32_t interface_index) const {
  return !is_local_only_ && (!is_bound_to_interface_ || interface_index == interface_index_);
}

bool Port::admits(const Ingress& ingress, const Gid& source) const {
  if (ingress.interface == Ingress::kWithinHost) return true;
  if (ingress.udp_port != udp_port_) return false;
  if (ingress.interface == Ingress::kLoopback || listens_on(ingress.interface)) return true;
  if (is_local_only_) return false;
  // Linux reports a packet that the host sends to itself under the interface of its destination.
  const std::scoped_lock lock{mutex_};
  return std::ranges::any_of(
      entries_, [&](const GidEntry& own) { return own.is_assigned && own.gid == source; });
}

std::optional<std::string> Port::count_refusal(const Ingress& ingress, const Gid& source) {
  count_discard(true);
  const bool is_first = !has_refused_.exchange(true);
  if (!is_first) return std::nullopt;
  const std::string reason =
      ingress.udp_port == udp_port_
          ? fmt::format("through an interface that {} rules out", restriction())
          : fmt::format("to UDP port {}, and this process has --port {}", ingress.udp_port,
                        udp_port_);
  return fmt::format("dropped a packet from {}, which came {}", source.to_string(), reason);
}

transport::Counters Port::discards() const {
  transport::Counters counters;
  counters[transport::Counter::kDroppedPackets] = dropped_;
  counters[transport::Counter::kBadChecksums] = damaged_;
  return counters;
}

Ingress Port::ingress_of_admitted() const {
  return {is_bound_to_interface_ ? interface_index_ : Ingress::kUnknown, udp_port_};
}

std::string Port::restriction() const {
  return is_local_only_ ? "--link local" : "--netdev " + interface_;
}

std::optional<GidEntry> Port::entry(std::uint32_t index) const {
  const std::scoped_lock lock{mutex_};
  if (index >= entries_.size()) return std::nullopt;
  return entries_[index];
}

std::vector<GidEntry> Port::entries() const {
  const std::scoped_lock lock{mutex_};
  return entries_;
}

std::optional<std::uint32_t> Port::index_of(const Gid& address) {
  if (const auto index = find(address)) return index;
  if (address.is_ipv4() && address.is_loopback()) {
    const auto first = find(Gid::from_ipv4(INADDR_LOOPBACK));
    add({address, kLoopbackInterface, Ingress::kLoopback,
         entry(first.value_or(0)).value_or(GidEntry{}).is_assigned});
  } else if (!is_known_to_be_foreign(address)) {
    refresh();
    const std::scoped_lock lock{mutex_};
    foreign_.insert(address);
  }
  return find(address);
}

bool Port::is_known_to_be_foreign(const Gid& address) {
  const std::scoped_lock lock{mutex_};
  if (const Instant time = now(); time > foreign_expiry_) {
    foreign_.clear();
    foreign_expiry_ = time + 1s;
  }
  return foreign_.contains(address);
}

void Port::refresh() {
  const NoCancel guard;
  for (const Interface& interface : list_interfaces()) {
    for (const Gid& address : interface.addresses) {
      // A link-local address means nothing away from its own link.
      if (!address.is_link_local() || interface.name == interface_) {
        add({address, interface.name, interface.index});
      }
    }
  }
}

std::optional<std::uint32_t> Port::find(const Gid& address) const {
  const std::scoped_lock lock{mutex_};
  const auto found = std::ranges::find(entries_, address, &GidEntry::gid);
  if (found == entries_.end()) return std::nullopt;
  return found - entries_.begin();
}

void Port::add(GidEntry entry) {
  const std::scoped_lock lock{mutex_};
  const auto found = std::ranges::find(entries_, entry.gid, &GidEntry::gid);
  if (found != entries_.end()) {
    found->is_assigned |= entry.is_assigned;
  } else if (entries_.size() < kGidTableSize) {
    entries_.push_back(std::move(entry));
  }
}

}  // namespace softhca::runtime
