#include "core/cm/port_table.hpp"

#include <algorithm>
#include <cerrno>

#include <fmt/format.h>

namespace softhca::cm {

PortTable::PortTable(Environment& environment, std::uint32_t seed)
    : environment_{environment}, random_{seed} {
  jump();
}

Result<> PortTable::bind(Handle id, const Binding& binding) {
  const auto taken_by = [&](std::string_view holder) {
    const Endpoint wanted{binding.address, binding.service.port};
    return refuse(EADDRINUSE, fmt::format("{} is held by {}", wanted.to_string(), holder));
  };
  if (const auto port = bindings_.find(binding.service); port != bindings_.end()) {
    for (const auto& [holder, held] : port->second) {
      if (holder != id && held.conflicts_with(binding)) return taken_by("an id of this process");
    }
  }
  if (!environment_.claim(binding)) return taken_by("another process");

  const auto [slot, is_new] = bindings_[binding.service].try_emplace(id, binding);
  if (!is_new) environment_.release(std::exchange(slot->second, binding));
  return {};
}

Result<std::uint16_t> PortTable::bind_ephemeral(Handle id, wire::PortSpace space) {
  // Consecutive ports are the cheapest for the host to keep. Another process probably has a run
  // of them too, so meeting one of its ports is a reason to try elsewhere.
  constexpr int kRange = kLastEphemeral - kFirstEphemeral + 1;
  int jumps_left = 16;
  for (int tried = 0; tried++ < kRange;) {
    last_ephemeral_ = last_ephemeral_ == kLastEphemeral ? kFirstEphemeral : last_ephemeral_ + 1;
    const wire::CmService service{space, last_ephemeral_};
    if (bindings_.contains(service)) continue;
    if (bind(id, {.service = service, .use = Binding::Use::kEphemeral})) return service.port;
    if (jumps_left-- > 0) {
      jump();
      tried = 0;
    }
  }
  return refuse(EADDRNOTAVAIL, "every ephemeral port is in use");
}

void PortTable::unbind(Handle id, const wire::CmService& service) {
  const auto port = bindings_.find(service);
  environment_.release(port->second.extract(id).mapped());
  if (port->second.empty()) bindings_.erase(port);
}

std::optional<Handle> PortTable::find_listener(const wire::CmService& service,
                                               const Gid& address) const {
  const auto port = bindings_.find(service);
  if (port == bindings_.end()) return std::nullopt;
  for (const auto& [id, binding] : port->second) {
    if (binding.use == Binding::Use::kListening && binding.covers(address)) return id;
  }
  return std::nullopt;
}

bool PortTable::has_listener(const wire::CmService& service) const {
  const auto port = bindings_.find(service);
  return port != bindings_.end() && std::ranges::any_of(port->second, [](const auto& held) {
           return held.second.use == Binding::Use::kListening;
         });
}

void PortTable::jump() {
  last_ephemeral_ = kFirstEphemeral + random_() % (kLastEphemeral - kFirstEphemeral + 1);
}

}  // namespace softhca::cm
