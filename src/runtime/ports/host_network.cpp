#include "runtime/ports/host_network.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "os/clock.hpp"
#include "os/no_cancel.hpp"
#include "runtime/ports/ingress.hpp"

namespace softhca::runtime {

bool HostAddress::has_in_subnet(const Gid& other) const {
  if (gid.is_ipv4() != other.is_ipv4()) return false;
  const std::size_t bits = prefix_length + (gid.is_ipv4() ? 8 * Gid::kIpv4Offset : 0);
  const std::size_t whole = bits / 8;
  if (!std::equal(gid.bytes.begin(), gid.bytes.begin() + whole, other.bytes.begin())) return false;
  return bits % 8 == 0 || (gid.bytes[whole] ^ other.bytes[whole]) >> (8 - bits % 8) == 0;
}

std::optional<HostAddress> find_address(const Interface& interface, const Gid& address) {
  const auto found = std::ranges::find(interface.addresses, address, &InterfaceAddress::gid);
  if (found != interface.addresses.end()) {
    return HostAddress{address, interface.name, interface.index, found->prefix_length};
  }
  if (interface.index != Ingress::kLoopback || !address.is_ipv4() || !address.is_loopback()) {
    return std::nullopt;
  }
  constexpr std::uint8_t kLoopbackPrefix = 8;
  const bool is_assigned = std::ranges::count(interface.addresses, Gid::from_ipv4(INADDR_LOOPBACK),
                                              &InterfaceAddress::gid) != 0;
  return HostAddress{address, interface.name, interface.index, kLoopbackPrefix, is_assigned};
}

std::optional<HostAddress> find_address(std::span<const Interface> interfaces, const Gid& address) {
  for (const Interface& interface : interfaces) {
    if (auto found = find_address(interface, address)) return found;
  }
  return std::nullopt;
}

/// A host that will not list its interfaces has at least the loopback.
HostNetwork::HostNetwork() : interfaces_{std::make_shared<std::vector<Interface>>(1)} { refresh(); }

void HostNetwork::on_change(std::function<void(std::span<const Interface>)> handler) {
  handlers_.push_back(std::move(handler));
}

void HostNetwork::watch(EventLoop& loop) {
  const NoCancel guard;
  const std::scoped_lock lock{refreshing_};
  if (watch_.descriptor() || !watch_.open()) return;
  retry_ = &loop.add_alarm([this] { refresh(); });
  loop.watch(watch_.descriptor(), [this] { refresh(); });
  list_again();
}

void HostNetwork::refresh() {
  // With no word from the kernel, a burst of questions shares one listing.
  constexpr Duration kLifeOfAListing = 1ms;
  const NoCancel guard;
  const std::scoped_lock lock{refreshing_};
  is_stale_ |= watch_.descriptor() ? watch_.take_news() : now() - listed_at_ > kLifeOfAListing;
  if (is_stale_) list_again();
}

void HostNetwork::list_again() {
  constexpr Duration kRestAfterFailure = 100ms;
  const auto listed = std::make_shared<const std::vector<Interface>>(list_interfaces());
  listed_at_ = now();
  // A lack of descriptors must not pass for the loss of every interface.
  is_stale_ = listed->empty();
  if (is_stale_ && retry_ != nullptr) retry_->set(listed_at_ + kRestAfterFailure);
  if (is_stale_ || *listed == *interfaces()) return;
  std::unique_lock lock{mutex_};
  interfaces_ = listed;
  lock.unlock();
  for (const auto& handler : handlers_) handler(*listed);
}

HostNetwork::Interfaces HostNetwork::interfaces() const {
  const std::scoped_lock lock{mutex_};
  return interfaces_;
}

std::optional<HostAddress> HostNetwork::find(const Gid& address) {
  refresh();
  return find_address(*interfaces(), address);
}

}  // namespace softhca::runtime
