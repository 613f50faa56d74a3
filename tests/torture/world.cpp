#include "torture/world.hpp"

namespace softhca::torture {
namespace {

Network::Config any_network(Dice& dice) {
  return {.latency = dice.one_of<Duration>({1us, 5us, 40us}),
          .lateness = dice.one_of<Duration>({10us, 100us, 2ms, 40ms}),
          .window_bytes = 8192U << dice.below(7),
          .run_bytes = 4096U << dice.below(3),
          .ring_slots = dice.one_of({2U, 8U, 256U}),
          .fullness = dice.one_of({0.0, 0.0, 0.05, 0.3})};
}

}  // namespace

World::World(std::uint64_t seed)
    : dice{seed},
      network{scheduler, dice, any_network(dice)},
      port_mtu{dice.one_of({IBV_MTU_1024, IBV_MTU_4096})},
      receive_size{dice.one_of({700U, 3072U, 9001U, 20480U})},
      clumsiness{dice.one_of({0.0, 0.0, 0.005, 0.04})},
      is_restless{dice.one_in(2)},
      has_faults{!dice.one_in(3)},
      uses_cm{dice.one_in(3)} {}

}  // namespace softhca::torture
