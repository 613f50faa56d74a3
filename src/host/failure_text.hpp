#pragma once

#include <string>

#include "transport/environment.hpp"

namespace softhca::host {

/// A few lines: the request, its cause with the values, what else is known, and what to try.
/// `known` is a line that only the host can add, or empty.
std::string explanation_of(const transport::Failure& failure, std::string_view known);

}  // namespace softhca::host
