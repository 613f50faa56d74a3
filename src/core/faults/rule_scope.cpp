#include "core/faults/rule_scope.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::adapter {
namespace {

using NamedAddress = HostNames::Entry;

NamedAddress name_address(const Gid& address, std::string_view name) {
  constexpr std::string_view kRail = "-rail";
  const std::size_t at = name.rfind(kRail);
  if (at == std::string_view::npos || !parse_integer(name.substr(at + kRail.size()))) {
    return {address, std::string{name}};
  }
  return {address, std::string{name.substr(0, at)}, std::string{name.substr(at + 1)}};
}

std::vector<Gid> addresses_where(const HostNames& names, const auto& is_wanted) {
  std::vector<Gid> addresses;
  for (const NamedAddress& entry : names.entries()) {
    if (is_wanted(entry)) addresses.push_back(entry.address);
  }
  return addresses;
}

tl::unexpected<std::string> no_such_host(std::string_view word, std::string_view name,
                                         const HostNames& names) {
  std::vector<std::string_view> hosts;
  for (const NamedAddress& entry : names.entries()) {
    if (std::ranges::count(hosts, entry.host) == 0) hosts.emplace_back(entry.host);
  }
  return tl::unexpected{fmt::format("{}: {} is not in the cluster, whose hosts are {}{}", word,
                                    quote_word(name), hosts.front(),
                                    hosts.size() == 1 ? "" : fmt::format(" to {}", hosts.back()))};
}

tl::unexpected<std::string> no_such_peer(std::string_view name, const HostNames& names) {
  const NamedAddress asked = name_address({}, name);
  const auto is_host = [&](const NamedAddress& entry) {
    return equal_ignoring_case(entry.host, asked.host);
  };
  if (std::ranges::none_of(names.entries(), is_host)) return no_such_host("peer", name, names);
  return tl::unexpected{
      fmt::format("peer: {} names a rail that {} is not on", quote_word(name), asked.host)};
}

/// What this host loses through an outage of another. `rule` has its peers.
std::optional<FaultRule> far_side_of(const RuleSite& site, FaultRule rule) {
  const bool is_whole_host = rule.action == FaultAction::kHostDown;
  if (!is_whole_host && (rule.action != FaultAction::kPartition || rule.program || rule.port)) {
    return std::nullopt;
  }
  std::vector<std::string_view> rails;
  for (const NamedAddress& own : site.names.entries()) {
    const bool is_cut = is_whole_host || rule.has_peer(own.address);
    if (is_cut && equal_ignoring_case(own.host, site.host)) rails.emplace_back(own.rail);
  }
  rule.peers = addresses_where(site.names, [&](const NamedAddress& entry) {
    return equal_ignoring_case(entry.host, *rule.host) &&
           std::ranges::count(rails, entry.rail) != 0;
  });
  if (rule.peers.empty()) return std::nullopt;
  rule.action = FaultAction::kPartition;
  rule.is_follower = true;
  return rule;
}

}  // namespace

HostNames::HostNames(std::string_view hosts, std::string_view devices) {
  for (const std::string_view line : split(devices, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() == 2) hosts_and_devices_.emplace_back(words[0], words[1]);
  }
  for (const std::string_view line : split(hosts, '\n')) {
    std::string spaced{line.substr(0, line.find('#'))};
    std::ranges::replace(spaced, '\t', ' ');
    const std::vector<std::string_view> words = split(spaced, ' ');
    const auto address = words.size() >= 2 ? Gid::parse(std::string{words[0]}) : std::nullopt;
    if (!address || address->is_loopback() || address->is_multicast()) continue;
    entries_.push_back(name_address(*address, words[1]));
  }
}

std::vector<std::string_view> HostNames::devices_of(const std::optional<std::string>& host) const {
  std::vector<std::string_view> names;
  for (const auto& [owner, device] : hosts_and_devices_) {
    if (host && !equal_ignoring_case(owner, *host)) continue;
    if (std::ranges::count(names, device) == 0) names.emplace_back(device);
  }
  return names;
}

bool HostNames::Entry::goes_by(std::string_view name) const {
  return equal_ignoring_case(name, host) || equal_ignoring_case(name, host + '-' + rail);
}

Parsed<void> check_names(const FaultRule& rule, const HostNames& names) {
  if (names.empty()) {
    if (!rule.peer_name) return {};
    return tl::unexpected{
        fmt::format("peer: {} is not an IPv4 or IPv6 address, and only a cluster has host names",
                    quote_word(*rule.peer_name))};
  }
  const auto is_host = [&](const NamedAddress& entry) {
    return equal_ignoring_case(entry.host, *rule.host);
  };
  const auto is_peer = [&](const NamedAddress& entry) {
    return rule.peer_name ? entry.goes_by(*rule.peer_name)
                          : std::ranges::count(rule.peers, entry.address) != 0;
  };
  if (rule.host && std::ranges::none_of(names.entries(), is_host)) {
    return no_such_host("host", *rule.host, names);
  }
  if (rule.peer_name && std::ranges::none_of(names.entries(), is_peer)) {
    return no_such_peer(*rule.peer_name, names);
  }
  const std::vector<std::string_view> devices = names.devices_of(rule.host);
  if (rule.device && !devices.empty() && std::ranges::count(devices, *rule.device) == 0) {
    return tl::unexpected{"device: " + not_among(*rule.device, devices)};
  }
  if (rule.action == FaultAction::kHostDown && !rule.host) {
    return tl::unexpected{std::string{"host-down needs host=NAME in a cluster"}};
  }
  const auto is_both = [&](const NamedAddress& entry) { return is_host(entry) && is_peer(entry); };
  if (rule.action == FaultAction::kPartition && rule.host &&
      std::ranges::any_of(names.entries(), is_both)) {
    return tl::unexpected{std::string{"a partition needs two hosts, and host= and peer= name one"}};
  }
  return {};
}

std::optional<FaultRule> rule_at(const RuleSite& site, FaultRule rule) {
  if (rule.device && rule.device != site.device.name) return std::nullopt;
  if (rule.port.value_or(1) > site.device.ports) return std::nullopt;
  if (rule.peer_name) {
    rule.peers = addresses_where(
        site.names, [&](const NamedAddress& entry) { return entry.goes_by(*rule.peer_name); });
    if (rule.peers.empty()) return std::nullopt;
  }
  if (rule.host && !equal_ignoring_case(*rule.host, site.host)) {
    return rule.is_shared ? far_side_of(site, std::move(rule)) : std::nullopt;
  }
  if (rule.program && rule.program != site.program) {
    // One program can set off the death of its host, which the others share.
    if (rule.action != FaultAction::kHostDown || !rule.is_shared) return std::nullopt;
    rule.is_follower = true;
  }
  if (rule.action == FaultAction::kPartition && !site.names.empty()) {
    // An address that peer= gives need not have a name: a script may have added it to a host.
    if (rule.peers.empty())
      rule.peers = addresses_where(site.names, [](const auto&) { return true; });
    // The processes of one host go on reaching each other.
    for (const NamedAddress& entry : site.names.entries()) {
      if (equal_ignoring_case(entry.host, site.host)) std::erase(rule.peers, entry.address);
    }
    if (rule.peers.empty()) return std::nullopt;
  }
  return rule;
}

}  // namespace softhca::adapter
