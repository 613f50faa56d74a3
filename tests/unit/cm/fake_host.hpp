// A host with one process, for driving a Manager in simulated time.
#pragma once

#include <algorithm>
#include <vector>

#include <gtest/gtest.h>

#include "core/cm/manager.hpp"

namespace softhca::cm {

class FakeHost : public Environment {
 public:
  explicit FakeHost(std::uint8_t number, std::uint32_t seed = 1, FabricTag fabric = {})
      : address{Gid::from_ipv4(0xc0000200 + number)},
        address6{*Gid::parse("2001:db8::" + std::to_string(number))},
        manager{*this, {.owner = Owner{number}, .seed = seed, .fabric = fabric}} {}

  /// `address6` is on port 2 of a second device.
  Result<Attachment> attach(const Gid& gid) override {
    if (gid != address && gid != address6 && !gid.is_loopback()) return refuse(EADDRNOTAVAIL, {});
    if (are_devices_removed) return refuse(ENODEV, {});
    const std::uint64_t guid = address.bytes.back();
    if (gid == address6) return Attachment{1, guid << 8, 2, 2, IBV_MTU_2048, address};
    return Attachment{
        0, guid, 1, static_cast<std::uint8_t>(gid == address ? 1 : 3), IBV_MTU_2048, address};
  }
  Result<Route> find_route(const Gid& source, const Endpoint& destination) override {
    const Gid& usual = destination.address.is_ipv4() ? address : address6;
    return Route{source.is_unspecified() ? usual : source, 2, destination.address};
  }
  bool resolve_neighbour(const Route& /*route*/) override { return neighbours_answer; }
  bool claim(const Binding& binding) override {
    const auto conflicts = [&](const Binding& other) { return other.conflicts_with(binding); };
    if (std::ranges::any_of(bindings_of_others, conflicts)) return false;
    ++claims;
    return true;
  }
  void release(const Binding& /*binding*/) override { --claims; }
  void explain(const std::string& text) override { explanations.push_back(text); }

  Id& create(wire::PortSpace space = wire::PortSpace::kTcp, ibv_qp_type type = IBV_QPT_RC) {
    return id(manager.create_id(channel, ++last_cookie_, space, type).value());
  }
  Id& id(Handle handle) { return *manager.find(channel, handle).value(); }

  /// An id that is ready to connect.
  Id& route_to(const Endpoint& destination, Instant now,
               wire::PortSpace space = wire::PortSpace::kTcp, ibv_qp_type type = IBV_QPT_RC) {
    Id& fresh = create(space, type);
    EXPECT_TRUE(fresh.resolve_address({}, destination, 1s, now));
    EXPECT_TRUE(fresh.resolve_route());
    fresh.mailbox().withdraw([](const Event&) { return true; });
    return fresh;
  }

  Gid address;
  Gid address6;
  bool neighbours_answer = true;
  bool are_devices_removed = false;
  std::vector<Binding> bindings_of_others;
  int claims = 0;
  std::vector<std::string> explanations;
  Channel channel;
  Manager manager;

 private:
  std::uint64_t last_cookie_ = 0;
};

}  // namespace softhca::cm
