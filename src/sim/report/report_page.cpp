#include "sim/report/report_page.hpp"

// From report_assets.S.
extern "C" const char softhca_report_html[];
extern "C" const char softhca_report_script[];
extern "C" const char softhca_chart_script[];

namespace softhca::sim {

std::string report_page(std::string_view json) {
  // In JSON, "<" occurs only in strings. Escaped, no text of a user's can end the script element.
  std::string data;
  for (const char letter : json) {
    if (letter == '<') {
      data += "\\u003c";
    } else {
      data += letter;
    }
  }
  std::string page = softhca_report_html;
  const auto fill = [&](std::string_view placeholder, std::string_view content) {
    page.replace(page.find(placeholder), placeholder.size(), content);
  };
  // The last first, so that no search passes through what has been filled in.
  fill("{{report.js}}", softhca_report_script);
  fill("{{chart.js}}", softhca_chart_script);
  fill("{{data}}", data);
  return page;
}

}  // namespace softhca::sim
