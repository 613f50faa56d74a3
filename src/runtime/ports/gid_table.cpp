#include "runtime/ports/gid_table.hpp"

#include <netinet/in.h>

#include <algorithm>

namespace softhca::runtime {
namespace {

HostAddress made_up_link_local(const Interface& interface) {
  constexpr std::uint8_t kLinkLocalPrefix = 64;
  Gid gid;
  store_be16(gid.bytes.data(), 0xfe80);
  store_be64(&gid.bytes[8], guid_of(interface));
  return {gid, interface.name, interface.index, kLinkLocalPrefix, false};
}

Gid gid_in(const std::optional<HostAddress>& place) { return place ? place->gid : Gid{}; }

}  // namespace

std::uint64_t guid_of(const Interface& interface) {
  const auto& mac = interface.mac;
  std::array<std::uint8_t, 8> bytes{mac[0], mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
  bytes[0] ^= 2;
  return load_be64(bytes.data());
}

GidTable::Change GidTable::follow(const Interface& own, std::span<const Interface> host) {
  const auto before = places_;
  for (auto& place : places_) {
    if (place) place = locate(place->gid, own, host);
  }
  fill_fixed_places(own, host);
  for (const InterfaceAddress& address : own.addresses) {
    add({address.gid, own.name, own.index, address.prefix_length});
  }

  Change change{.has_new_gids = !std::ranges::equal(before, places_, {}, gid_in, gid_in)};
  for (const auto& place : before) {
    if (place && !find(place->gid) && !locate(place->gid, own, host)) {
      change.lost.push_back(place->gid);
    }
  }
  return change;
}

std::optional<HostAddress> GidTable::locate(const Gid& address, const Interface& own,
                                            std::span<const Interface> host) const {
  if (auto found = find_address(own, address)) return found;
  // A link-local address means nothing away from its own link.
  return adopts_ && !address.is_link_local() ? find_address(host, address) : std::nullopt;
}

/// An interface's address of one kind: `present` if it still has that, and otherwise the first that
/// has no index yet.
std::optional<HostAddress> GidTable::keep_or_choose(const std::optional<HostAddress>& present,
                                                    const Interface& interface,
                                                    bool (Gid::*is_kind)() const) const {
  if (present && present->is_assigned && present->interface_index == interface.index) {
    return present;
  }
  const auto first =
      std::ranges::find_if(interface.addresses, [&](const InterfaceAddress& address) {
        return (address.gid.*is_kind)() && (!find(address.gid) || address.gid == gid_in(present));
      });
  return first != interface.addresses.end() ? find_address(interface, first->gid) : std::nullopt;
}

void GidTable::fill_fixed_places(const Interface& own, std::span<const Interface> host) {
  auto& link_local = places_[kLinkLocalPlace];
  link_local = keep_or_choose(link_local, own, &Gid::is_link_local);
  if (!link_local) link_local = made_up_link_local(own);

  auto& ipv4 = places_[kIpv4Place];
  ipv4 = keep_or_choose(ipv4, own, &Gid::is_ipv4);
  const Gid loopback = Gid::from_ipv4(INADDR_LOOPBACK);
  if (!ipv4 && !find(loopback)) ipv4 = locate(loopback, own, host);
}

std::optional<std::uint32_t> GidTable::add(const HostAddress& address) {
  if (const auto index = find(address.gid)) return index;
  std::size_t place = kFixedPlaces;
  while (place < places_.size() && places_[place]) ++place;
  if (index_of_place(place) >= kSize) return std::nullopt;
  if (place == places_.size()) places_.emplace_back();
  places_[place] = address;
  return index_of_place(place);
}

std::optional<GidEntry> GidTable::entry(std::uint32_t index) const {
  const std::size_t place = index / entries_per_address_;
  if (place >= places_.size()) return std::nullopt;
  const std::optional<HostAddress>& address = places_[place];
  if (!address) return std::nullopt;
  return GidEntry{*address, index != index_of_place(place)};
}

std::vector<GidEntry> GidTable::entries() const {
  std::vector<GidEntry> all;
  all.reserve(places_.size() * entries_per_address_);
  for (std::uint32_t index = 0; index < places_.size() * entries_per_address_; ++index) {
    all.push_back(entry(index).value_or(GidEntry{}));
  }
  while (!all.empty() && all.back().gid == Gid{}) all.pop_back();
  return all;
}

std::optional<std::uint32_t> GidTable::find(const Gid& address) const {
  const auto found = std::ranges::find_if(
      places_, [&](const auto& place) { return place && place->gid == address; });
  if (found == places_.end()) return std::nullopt;
  return index_of_place(found - places_.begin());
}

}  // namespace softhca::runtime
