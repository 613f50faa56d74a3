#include "torture/world.hpp"

namespace softhca::torture {
namespace {

Network::Config any_network(Dice& dice) {
  return {.latency = dice.one_of<Duration>({1us, 5us, 40us}),
          .window_bytes = 8192U << dice.below(7),
          .fullness = dice.one_of({0.0, 0.0, 0.05, 0.3}),
          .is_captured = dice.one_in(10)};
}

}  // namespace

World::World(std::uint64_t seed)
    : dice{seed},
      network{scheduler, dice, any_network(dice)},
      port_mtu{dice.one_of({IBV_MTU_1024, IBV_MTU_4096})},
      receive_size{dice.one_of({700U, 3072U, 9001U, 20480U})},
      clumsiness{dice.one_of({0.0, 0.0, 0.005, 0.04})},
      is_restless{dice.one_in(2)},
      crowds_rings{dice.one_in(3)},
      has_faults{!dice.one_in(3)},
      uses_cm{dice.one_in(3)} {}

}  // namespace softhca::torture
