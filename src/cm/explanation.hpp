#pragma once

#include <optional>
#include <string>

#include "cm/connection.hpp"
#include "cm/negotiation.hpp"

namespace softhca::cm {

/// Says why `connection` failed, and lists its last transitions. Empty if `notice` is not about a
/// failure.
std::optional<std::string> explain(const Notice& notice, const Connection& connection,
                                   const Path& path);

}  // namespace softhca::cm
