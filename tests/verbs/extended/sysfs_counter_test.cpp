// The port's counters in /sys/class/infiniband.

#include <fstream>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

std::uint64_t port_counter(const Device& device, const std::string& name) {
  std::ifstream file{std::string{device.context()->device->ibdev_path} + "/ports/1/" + name};
  std::uint64_t value = 0;
  if (!(file >> value)) fail("cannot read " + name);
  return value;
}

TEST(SysfsCounters, DataIsCountedInWordsOfFourBytes) {
  auto [a, b] = connected_pair({.type = IBV_QPT_UC});
  const std::uint64_t words = port_counter(a.device, "counters/port_xmit_data");
  const std::uint64_t packets = port_counter(a.device, "counters/port_xmit_packets");
  a.run(Write{a.buffer.sge(0, 4 * kKiB), a.peer.buffer});
  EXPECT_EQ(port_counter(a.device, "counters/port_xmit_data") - words, kKiB);
  EXPECT_EQ(port_counter(a.device, "counters/port_xmit_packets") - packets, 4U);
}

TEST(SysfsCounters, AMessageWithNoReceiveIsOutOfBuffer) {
  auto [a, b] = connected_pair({.rnr_retry = 0});
  const std::uint64_t before = port_counter(a.device, "hw_counters/out_of_buffer");
  a.run(Send{}, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(port_counter(a.device, "hw_counters/out_of_buffer") - before, 1U);
}

}  // namespace
}  // namespace softhca::test
