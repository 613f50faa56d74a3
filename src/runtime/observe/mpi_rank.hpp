#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>

#include "core/base/text.hpp"

namespace softhca::runtime {

inline std::optional<std::uint64_t> number_in_variable(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? parse_integer(value) : std::nullopt;
}

/// Nothing unless an MPI launcher started this process.
inline std::optional<std::uint64_t> mpi_rank() {
  for (const char* variable : {"PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"}) {
    if (const auto rank = number_in_variable(variable)) return rank;
  }
  return std::nullopt;
}

/// Healthy jobs meet failures that their library expects, so those are explained only if the rank
/// fails.
inline bool is_mpi_rank() { return mpi_rank().has_value(); }

}  // namespace softhca::runtime
