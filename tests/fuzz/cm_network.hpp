#pragma once

#include <deque>

#include "target.hpp"
#include "unit/cm/fake_host.hpp"

namespace softhca::fuzz {

/// The connection managers (CMs) of two hosts in simulated time, and the messages between them.
class CmNetwork {
 public:
  struct InFlight {
    Gid source;
    Gid destination;
    wire::Mad mad;
  };

  /// Destroys every id, and checks that nothing is left once the timers have run out.
  ~CmNetwork() {
    for (cm::FakeHost& host : hosts) host.manager.close(host.channel, now);
    for (int timer = 0; deadline() != kNever; ++timer) {
      FUZZ_CHECK(timer < 10'000);
      wait_until(deadline());
    }
    for (cm::FakeHost& host : hosts) {
      FUZZ_CHECK(host.manager.id_count() == 0 && host.manager.agent().size() == 0);
      FUZZ_CHECK(host.claims == 0 && host.channel.events.empty());
    }
  }

  /// Call after anything that a manager has been told.
  void settle() {
    constexpr std::size_t kCapacity = 64;
    for (cm::FakeHost& host : hosts) {
      host.manager.settle(now);
      while (const auto packet = host.manager.agent().poll_packet()) {
        const wire::Mad mad = wire::encode_mad(packet->message);
        FUZZ_CHECK(wire::decode_mad(mad).has_value());
        if (in_flight.size() < kCapacity) {
          in_flight.push_back({packet->source, packet->destination, mad});
        }
      }
    }
  }

  void deliver(const InFlight& packet) {
    const auto message = wire::decode_mad(packet.mad);
    if (!message) return;
    cm::FakeHost& host = hosts[hosts[0].attach(packet.destination) ? 0 : 1];
    host.manager.agent().handle_packet({packet.source, packet.destination, *message}, now);
    settle();
  }

  void deliver_oldest() {
    if (in_flight.empty()) return;
    const InFlight packet = in_flight.front();
    in_flight.pop_front();
    deliver(packet);
  }

  /// From a millisecond to two hours.
  void wait(Input& input) { wait_until(now + 1ms * (1 << input.byte() % 24)); }

  Instant now{1h};
  std::array<cm::FakeHost, 2> hosts{cm::FakeHost{1, 1000}, cm::FakeHost{2, 2000}};
  std::deque<InFlight> in_flight;

 private:
  Instant deadline() const {
    return std::min(hosts[0].manager.deadline(), hosts[1].manager.deadline());
  }

  void wait_until(Instant time) {
    now = std::max(now, time);
    for (cm::FakeHost& host : hosts) host.manager.handle_timeout(now);
    settle();
  }
};

}  // namespace softhca::fuzz
