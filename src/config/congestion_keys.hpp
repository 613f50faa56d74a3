// The congestion parameters as text, for profiles and scenarios.
#pragma once

#include <utility>
#include <vector>

#include "core/base/quantities.hpp"
#include "core/lossy/congestion/parameters.hpp"

namespace softhca::congestion {

/// Sets the field called `name` from text such as "55us", or says what is wrong.
Parsed<void> set_parameter(Parameters& parameters, std::string_view name, std::string_view value);

/// The name and value of every field, as set_parameter() takes them.
std::vector<std::pair<std::string_view, std::string>> list_parameters(const Parameters& parameters);

}  // namespace softhca::congestion
