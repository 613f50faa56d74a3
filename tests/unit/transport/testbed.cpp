#include "unit/transport/testbed.hpp"

#include <algorithm>

namespace softhca::transport::testing {
namespace {

sim::Host::Config host_for(Testbed::Config config) {
  config.host.port_mtu = mtu_bytes(config.endpoint.mtu);
  return config.host;
}

}  // namespace

Memory::Memory(sim::Host& host, std::size_t size)
    : words_(size / 8), key_{host.register_memory(address(), size)} {}

void Memory::fill(std::size_t offset, std::size_t length, sim::Random& random) {
  for (std::size_t done = 0; done < length; done += 8) {
    const std::uint64_t bits = random.bits();
    std::memcpy(data() + offset + done, &bits, std::min<std::size_t>(8, length - done));
  }
}

Tap::Tap(sim::Scheduler& scheduler, sim::Host& host, sim::Sink& wire)
    : scheduler_{scheduler}, wire_{wire}, room_{scheduler, [&host] { host.poke(); }} {}

void Tap::lose(const std::function<bool(const Frame&)>& matches, int times) {
  loses = [=](Frame& frame) mutable { return matches(frame) && times-- > 0; };
}

std::size_t Tap::count(wire::Kind kind) const { return std::ranges::count_if(sent, of_kind(kind)); }

void Tap::accept(sim::FramePtr frame) {
  if (records) sent.push_back(*frame);
  if (!loses(*frame)) wire_.accept(std::move(frame));
}

bool Tap::has_room_for(wire::Opcode /*opcode*/) {
  if (!is_full()) return true;
  room_.ring_by(scheduler_.now() + 3us);
  return false;
}

Testbed::Side::Side(Testbed& testbed, std::uint32_t index, sim::Sink& far_end)
    : keys{2 * testbed.config.seed + index},
      host{testbed.scheduler, keys, index, host_for(testbed.config)},
      wire{testbed.scheduler, testbed.random, testbed.config.faults, far_end},
      tap{testbed.scheduler, host, wire},
      memory{host, testbed.config.memory},
      endpoint{host, testbed.config.endpoint} {
  host.plug_into(tap);
}

void Testbed::Side::post(ibv_wr_opcode opcode, std::uint32_t length, std::size_t offset,
                         unsigned flags) {
  ibv_sge entry = memory.entry(offset, length);
  ibv_send_wr request{.wr_id = posted++,
                      .sg_list = &entry,
                      .num_sge = 1,
                      .opcode = opcode,
                      .send_flags = flags | IBV_SEND_SIGNALED};
  const Memory& remote = peer->memory;
  if (endpoint.qp().type() == IBV_QPT_UD) {
    request.wr.ud = {&peer_address, peer->endpoint.qp().number().value(), 1U << 31};
  } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {remote.address(offset), 1, 0, remote.key().value()};
  } else {
    request.wr.rdma = {remote.address(offset), remote.key().value()};
  }
  ASSERT_TRUE(endpoint.post(request));
}

void Testbed::Side::post_receive(std::uint32_t length, std::size_t offset) const {
  ibv_sge entry = memory.entry(offset, length);
  ASSERT_TRUE(endpoint.post(ibv_recv_wr{.wr_id = offset, .sg_list = &entry, .num_sge = 1}));
}

std::vector<ibv_wc> Testbed::Side::sends() const {
  std::vector<ibv_wc> all;
  while (const auto completion = endpoint.poll_send()) all.push_back(*completion);
  return all;
}

std::vector<ibv_wc> Testbed::Side::receives() const {
  std::vector<ibv_wc> all;
  while (const auto completion = endpoint.poll_receive()) all.push_back(*completion);
  return all;
}

Testbed::Testbed(const Config& settings)
    : config{settings}, random{settings.seed}, a{*this, 0, b.host}, b{*this, 1, a.host} {
  a.peer = &b;
  b.peer = &a;
  for (Side* side : {&a, &b}) {
    side->peer_address.path = side->endpoint.path_to(side->peer->endpoint);
    EXPECT_TRUE(side->endpoint.connect(side->peer->endpoint));
  }
}

void Testbed::settle() {
  const Instant limit = scheduler.now() + 60s;
  while (scheduler.step(limit)) {
  }
}

ibv_wc Testbed::await_send(Side& side) {
  const Instant limit = scheduler.now() + 60s;
  do {
    if (const auto completion = side.endpoint.poll_send()) return *completion;
  } while (scheduler.step(limit));
  ADD_FAILURE() << "no request completed";
  return {.status = IBV_WC_GENERAL_ERR};
}

std::vector<ibv_wc_status> statuses(const std::vector<ibv_wc>& completions) {
  std::vector<ibv_wc_status> all(completions.size());
  std::ranges::transform(completions, all.begin(), &ibv_wc::status);
  return all;
}

std::vector<ibv_wc_status> successes(std::size_t count) { return {count, IBV_WC_SUCCESS}; }

std::function<bool(const Frame&)> of_kind(wire::Kind kind) {
  return [=](const Frame& frame) { return frame.opcode().kind() == kind; };
}

std::function<bool(const Frame&)> with_psn(std::uint32_t psn) {
  return [=](const Frame& frame) { return frame.psn() == Psn{psn}; };
}

}  // namespace softhca::transport::testing
