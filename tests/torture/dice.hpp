#pragma once

#include <initializer_list>

#include "sim/network/random.hpp"

namespace softhca::torture {

/// Compilers evaluate a call's arguments in different orders, so a call has at most one argument
/// that throws the dice.
class Dice : public sim::Random {
 public:
  using Random::Random;

  bool one_in(std::uint64_t count) { return below(count) == 0; }
  std::uint64_t between(std::uint64_t least, std::uint64_t most) {
    return least + below(most - least + 1);
  }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  /// `items` is not empty.
  auto& among(auto& items) { return items[below(items.size())]; }
};

}  // namespace softhca::torture
