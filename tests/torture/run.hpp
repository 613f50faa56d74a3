#pragma once

#include <cstdint>

namespace softhca::torture {

/// Builds the world of that seed, lets its programs do as they please, waits for calm, and takes
/// everything down. Returns only if every rule has held.
void run_seed(std::uint64_t seed, bool traces);

}  // namespace softhca::torture
