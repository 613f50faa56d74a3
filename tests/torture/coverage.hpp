#pragma once

#include "torture/report.hpp"

namespace softhca::torture {

/// Prints the tally. Returns false if something that the test is meant to go through never came up.
bool report_coverage();

}  // namespace softhca::torture
