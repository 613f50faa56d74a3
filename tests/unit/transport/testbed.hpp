// Two simulated hosts, with a wire each way that a test can watch and tamper with.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include <gtest/gtest.h>

#include "sim/network/endpoint.hpp"
#include "unit/transport/faulty_wire.hpp"

namespace softhca::transport::testing {

using sim::Endpoint;
using sim::Frame;

/// Registered memory.
class Memory {
 public:
  Memory(sim::Host& host, std::size_t size);

  std::uint8_t* data() { return reinterpret_cast<std::uint8_t*>(words_.data()); }
  std::uint64_t address(std::size_t offset = 0) const {
    return reinterpret_cast<std::uint64_t>(words_.data()) + offset;
  }
  Key key() const { return key_; }
  ibv_sge entry(std::size_t offset, std::uint32_t length) const {
    return {address(offset), length, key_.value()};
  }
  std::uint64_t& word(std::size_t offset) { return words_[offset / 8]; }
  std::vector<std::uint8_t> copy(std::size_t offset, std::size_t length) {
    return {data() + offset, data() + offset + length};
  }
  void fill(std::size_t offset, std::size_t length, sim::Random& random);

 private:
  std::vector<std::uint64_t> words_;
  Key key_;
};

/// What a host sends passes through this on its way to the wire.
class Tap final : public sim::Sink {
 public:
  Tap(sim::Scheduler& scheduler, sim::Host& host, sim::Sink& wire);

  /// Frames for which this returns true are lost. It may also change them.
  std::function<bool(Frame&)> loses = [](Frame&) { return false; };
  /// While this returns true the link is full.
  std::function<bool()> is_full = [] { return false; };
  /// Whether to keep `sent`.
  bool records = true;
  /// Everything that the host sent, lost or not.
  std::vector<Frame> sent;

  /// Loses the first `times` frames that match.
  void lose(const std::function<bool(const Frame&)>& matches, int times = 1);
  std::size_t count(wire::Kind kind) const;

  void accept(sim::FramePtr frame) override;
  bool has_room_for(wire::Opcode opcode) override;

 private:
  sim::Scheduler& scheduler_;
  sim::Sink& wire_;
  sim::Alarm room_;
};

class Testbed {
 public:
  struct Config {
    std::uint64_t seed = 1;
    sim::Host::Config host{.limits{.window_bytes = 256 << 10}};
    FaultyWire::Faults faults;
    Endpoint::Config endpoint;
    std::size_t memory = 1 << 20;
  };

  struct Side {
    Side(Testbed& testbed, std::uint32_t index, sim::Sink& far_end);

    std::uint64_t counter(Counter which) { return host.shard().counters()[which]; }

    /// Posts a signaled request for `length` bytes at `offset` of both memories.
    void post(ibv_wr_opcode opcode, std::uint32_t length, std::size_t offset = 0,
              unsigned flags = 0);
    void post_receive(std::uint32_t length, std::size_t offset = 0) const;
    std::vector<ibv_wc> sends() const;
    std::vector<ibv_wc> receives() const;

    KeyTable keys;
    sim::Host host;
    FaultyWire wire;
    Tap tap;
    Memory memory;
    Endpoint endpoint;
    Side* peer = nullptr;
    transport::AddressHandle peer_address{};
    std::uint64_t posted = 0;
  };

  explicit Testbed(const Config& settings);

  /// Runs until nothing more is going to happen, or for a simulated minute.
  void settle();
  Duration elapsed() const { return scheduler.now().time_since_epoch(); }
  /// Runs until `side` has a send completion, and returns it.
  ibv_wc await_send(Side& side);

  Config config;
  sim::Scheduler scheduler;
  sim::Random random;
  Side a;
  Side b;
};

std::vector<ibv_wc_status> statuses(const std::vector<ibv_wc>& completions);
std::vector<ibv_wc_status> successes(std::size_t count);
std::function<bool(const Frame&)> of_kind(wire::Kind kind);
std::function<bool(const Frame&)> with_psn(std::uint32_t psn);

}  // namespace softhca::transport::testing
