#pragma once

#include <string>

#include "core/faults/fault_plan.hpp"
#include "core/transport/environment.hpp"

namespace softhca::runtime {

/// A few lines: the request, its cause with the values, what else is known, and what to try.
/// `known` is a line that only the host can add, or empty.
std::string explanation_of(const transport::Failure& failure, std::string_view known);

/// A line that names those of `rules` which have fired and may be behind the failure, or nothing.
std::string rules_behind(const transport::Failure& failure,
                         std::span<const adapter::FaultPlan::Entry> rules);

}  // namespace softhca::runtime
