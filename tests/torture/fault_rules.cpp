#include "torture/fault_rules.hpp"

#include <fmt/format.h>

namespace softhca::torture {
namespace {

std::string any_packet_action(Dice& dice) {
  const int percent = dice.one_of({1, 3, 10, 30});
  switch (dice.below(12)) {
    case 0: return fmt::format("corrupt={}%", percent);
    case 1:
    case 2: return fmt::format("ecn={}%", percent);
    case 3: return fmt::format("delay={}us", dice.one_of({30, 700, 20000}));
    case 4: return fmt::format("rate={}mbit", dice.one_of({200, 2000}));
    case 5:
    case 6: return fmt::format("duplicate={}%", percent);
    case 7:
    case 8: return fmt::format("reorder={}%", percent);
    default: return fmt::format("drop={}%", percent);
  }
}

}  // namespace

std::string any_fault_rule(Dice& dice) {
  const std::uint64_t nth = dice.between(1, 30);
  const char* opcode =
      dice.one_of({"ACK", "NAK", "RNR_NAK", "READ", "READ_RESPONSE", "READ_RESPONSE_LAST",
                   "ATOMIC_ACKNOWLEDGE", "SEND_LAST", "WRITE_FIRST", "CM", "RTU", "DREQ", "REJ"});
  switch (dice.below(40)) {
    case 0: return fmt::format("complete=GENERAL_ERR,nth={}", nth);
    case 1: return fmt::format("qp-error,nth={}", nth);
    case 2: return fmt::format("fatal,nth={}", 3 * nth);
    case 3: return fmt::format("port-down,nth={},for={}us", nth, dice.one_of({50, 30000, 400000}));
    default: break;
  }
  const char* action = dice.one_of({"drop", "drop", "reorder", "duplicate"});
  // After a single or a brief fault, nothing excuses a recovery that fails.
  const int milliseconds = dice.one_of({1, 10, 60});
  switch (dice.below(6)) {
    case 0: return fmt::format("{}=50%,opcode={}", action, opcode);
    case 1: return fmt::format("{},opcode={},nth={}", action, opcode, 1 + nth % 10);
    case 2:
    case 3: return fmt::format("{},for={}ms", any_packet_action(dice), milliseconds);
    default: return any_packet_action(dice);
  }
}

}  // namespace softhca::torture
