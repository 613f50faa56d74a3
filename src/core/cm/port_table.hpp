#pragma once

#include <map>
#include <random>

#include "core/cm/channel.hpp"
#include "core/cm/environment.hpp"

namespace softhca::cm {

/// The ports that the ids of this process hold. It checks them against each other, and has the
/// environment check them against those of other processes.
class PortTable {
 public:
  /// The default range of Linux.
  static constexpr std::uint16_t kFirstEphemeral = 32768;
  static constexpr std::uint16_t kLastEphemeral = 60999;

  PortTable(Environment& environment, std::uint32_t seed);

  /// Gives `id` the binding, in place of any that it has on the same port.
  Result<> bind(Handle id, const Binding& binding);
  /// Binds `id` to a port that nobody uses, and returns that port.
  Result<std::uint16_t> bind_ephemeral(Handle id, wire::PortSpace space);
  void unbind(Handle id, const wire::CmService& service);

  std::optional<Handle> find_listener(const wire::CmService& service, const Gid& address) const;
  bool has_listener(const wire::CmService& service) const;

 private:
  void jump();

  Environment& environment_;
  std::map<wire::CmService, std::map<Handle, Binding>> bindings_;
  std::minstd_rand random_;
  std::uint16_t last_ephemeral_ = 0;
};

}  // namespace softhca::cm
