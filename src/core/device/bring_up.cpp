#include "core/device/bring_up.hpp"

namespace softhca::adapter {

Result<> BringUp::up() {
  constexpr CommandCode kConfigureSpecialQp{0x23, "CONF_SPECIAL_QP"};
  std::vector<Step> steps{
      {{0x04, "QUERY_FW"}},
      {{0x03, "QUERY_DEV_LIM"}},
      {{0x8407, "QUERY_FUNC"}},  // As hns adapters number it.
      {command::QueryCongestion::kCode},
      {{0x07, "INIT_HCA"}, CommandCode{0x08, "CLOSE_HCA"}},
      {{0x31, "NOP"}},
      {kConfigureSpecialQp, kConfigureSpecialQp},
  };
  steps.insert(steps.end(), ports_, {{0x09, "INIT_IB"}, CommandCode{0x0a, "CLOSE_IB"}});

  for (const Step& step : steps) {
    Result<> result = issue_(step.command);
    if (!result) {
      down();
      return result;
    }
    if (step.undo) undo_.push_back(*step.undo);
  }
  return {};
}

void BringUp::down() {
  while (!undo_.empty()) {
    const Result<> undone = issue_(undo_.back());
    if (!undone) has_failed_to_undo_ = true;
    undo_.pop_back();
  }
}

void BringUp::reset() {
  undo_.clear();
  has_failed_to_undo_ = false;
}

}  // namespace softhca::adapter
