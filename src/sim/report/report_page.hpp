#pragma once

#include <string>
#include <string_view>

namespace softhca::sim {

/// report.html, with its script, Chart.js and `json` inside it.
std::string report_page(std::string_view json);

}  // namespace softhca::sim
