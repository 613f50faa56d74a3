#pragma once

#include <string>

#include "torture/dice.hpp"

namespace softhca::torture {

/// A fault rule, in the words of `softhca run --fault`.
std::string any_fault_rule(Dice& dice);

}  // namespace softhca::torture
