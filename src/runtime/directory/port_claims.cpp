#include "runtime/directory/port_claims.hpp"

#include <algorithm>
#include <thread>

#include "core/base/time.hpp"

namespace softhca::runtime {
namespace {

using Use = cm::Binding::Use;

// An offset, from its low bits up: owner (10), hash of the address (14), IP version (1),
// port (16), port space (2), use (2). Under the use kEphemeral the port
// space and port come lowest instead, so that the kernel can merge a run of ports into one lock,
// and above them is one lock for each process.
constexpr int kAddressShift = cm::kOwnerBits;
constexpr int kVersionShift = 24;
constexpr int kServiceShift = 25;
constexpr int kUseShift = 43;
constexpr std::int64_t kProcessesOffset = 1 << 18;
constexpr std::int64_t kOwnerCount = 1 << cm::kOwnerBits;

std::int64_t service_index(const wire::CmService& service) {
  using enum wire::PortSpace;
  const std::int64_t space = service.space == kTcp   ? 0
                             : service.space == kUdp ? 1
                             : service.space == kIb  ? 2
                                                     : 3;
  return space << 16 | service.port;
}

std::int64_t version_offset(bool is_ipv4) { return is_ipv4 ? 0 : 1 << kVersionShift; }

/// A wildcard has slot 0. Neighbouring addresses never share a slot; two others do with a chance
/// of one in 16,383, and then cannot have the same port in different processes.
std::int64_t address_offset(const Gid& address) {
  constexpr std::int64_t kSlots = (1 << (kVersionShift - kAddressShift)) - 1;
  const std::int64_t key =
      hash_to_bits(Bytes{address.bytes}.first(14), 30) + load_be16(&address.bytes[14]);
  const std::int64_t slot = address.is_unspecified() ? 0 : 1 + key % kSlots;
  return version_offset(address.is_ipv4()) + (slot << kAddressShift);
}

std::optional<cm::Owner> owner_at(std::optional<std::int64_t> offset) {
  if (!offset) return std::nullopt;
  return static_cast<cm::Owner>(*offset % kOwnerCount);
}

}  // namespace

bool PortClaims::announce_process() const {
  return table_.hold(kProcessesOffset + static_cast<int>(self_));
}

bool PortClaims::claim(const cm::Binding& binding) {
  // A binding that only changes its use must not lose to a rival that is about to back off.
  const bool is_ours = holds(binding, Use::kEphemeral) || holds(binding, Use::kExclusive);

  // Read locks do not exclude each other, so: lock, then look. Of two that race, at least one
  // sees the other and backs off. If both do, they try again at different times.
  while (is_ours || !is_contested(binding)) {
    if (!record(binding)) break;
    if (is_ours || !is_contested(binding)) return true;
    release(binding);
    std::this_thread::sleep_for(1us * (1 + static_cast<int>(self_)));
  }
  return false;
}

bool PortClaims::record(const cm::Binding& binding) {
  bool locked = true;
  for (const std::int64_t offset : offsets_of(binding)) {
    if (locks_[offset]++ == 0) locked &= table_.hold(offset);
  }
  if (!locked) release(binding);
  return locked;
}

void PortClaims::release(const cm::Binding& binding) {
  for (const std::int64_t offset : offsets_of(binding)) {
    if (--locks_[offset] != 0) continue;
    locks_.erase(offset);
    table_.release(offset);
  }
}

std::optional<cm::Owner> PortClaims::find_listener(const wire::CmService& service,
                                                   const Gid& address) const {
  return owner_at(find_overlap(range_of(Use::kListening, service), {service, address}));
}

std::optional<cm::Owner> PortClaims::find_listener(const wire::CmService& service) const {
  return owner_at(table_.find_any(range_of(Use::kListening, service)));
}

bool PortClaims::is_ephemeral(const wire::CmService& service) const {
  const Range port = range_of(Use::kEphemeral, service);
  return locks_.contains(port.start) || table_.find_any(port);
}

std::vector<cm::Owner> PortClaims::others() const {
  std::vector<cm::Owner> owners;
  for (const std::int64_t offset : table_.find_all({kProcessesOffset, kOwnerCount})) {
    owners.push_back(static_cast<cm::Owner>(offset % kOwnerCount));
  }
  return owners;
}

PortClaims::Range PortClaims::range_of(Use use, const wire::CmService& service) const {
  static_assert(static_cast<int>(Use::kEphemeral) == 0);
  if (use == Use::kEphemeral) return {service_index(service), 1};
  return {(static_cast<std::int64_t>(use) << kUseShift) + (service_index(service) << kServiceShift),
          1 << kServiceShift};
}

std::vector<std::int64_t> PortClaims::offsets_of(const cm::Binding& binding) const {
  const std::int64_t port = range_of(binding.use, binding.service).start;
  if (binding.use == Use::kEphemeral) return {port};
  const std::int64_t ours = port + static_cast<int>(self_);
  if (binding.address.is_unspecified() && binding.both_versions) {
    return {ours + version_offset(true), ours + version_offset(false)};
  }
  return {ours + address_offset(binding.address)};
}

bool PortClaims::is_contested(const cm::Binding& binding) const {
  for (const Use use : {Use::kEphemeral, Use::kShared, Use::kExclusive, Use::kListening}) {
    if (use == Use::kShared && binding.use == use) continue;
    const Range port = range_of(use, binding.service);
    const bool whole_port = use == Use::kEphemeral || binding.use == Use::kEphemeral;
    if (whole_port ? table_.find_any(port) : find_overlap(port, binding)) return true;
  }
  return false;
}

bool PortClaims::holds(cm::Binding binding, Use use) const {
  binding.use = use;
  return std::ranges::all_of(offsets_of(binding),
                             [&](std::int64_t offset) { return locks_.contains(offset); });
}

/// A lock within `port` whose address overlaps that of `binding`.
std::optional<std::int64_t> PortClaims::find_overlap(Range port, const cm::Binding& binding) const {
  const std::int64_t version = port.start + version_offset(binding.address.is_ipv4());
  if (binding.address.is_unspecified()) {
    return table_.find_any(binding.both_versions ? port : Range{version, port.length / 2});
  }
  const auto wildcard = table_.find_any({version, kOwnerCount});
  return wildcard ? wildcard
                  : table_.find_any({port.start + address_offset(binding.address), kOwnerCount});
}

}  // namespace softhca::runtime
