// What the fault rules qp-error, fatal and device-removal do to a device's queue pairs. Call these
// between commands, with no shard locked.
#pragma once

#include "core/device/firmware.hpp"
#include "core/faults/fault_injector.hpp"

namespace softhca::adapter {

/// Takes the rules that are due. A qp-error rule waits for a connected queue pair that it selects,
/// and a fatal rule until the device `is_open`.
std::vector<FaultRule> take_due_rules(FaultInjector& faults, const Firmware& firmware,
                                      Platform& platform, bool is_open);

/// Fails those that a rule which has come due is about, if any.
void fail_queue_pairs(const FaultRule& rule, const Firmware& firmware, Platform& platform);

}  // namespace softhca::adapter
