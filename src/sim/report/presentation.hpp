// The outcomes of a scenario's runs, for people and for programs. Nothing here depends on the
// machine or the time of day, so one seed always gives the same bytes.
#pragma once

#include <span>
#include <string>

#include "sim/outcome.hpp"

namespace softhca::sim {

/// A row of the summary: a name, and a value for each run.
struct SummaryRow {
  std::string name;
  std::vector<std::string> values;
};

std::string describe_setup(const Scenario& scenario, std::span<const Outcome> outcomes);
std::vector<SummaryRow> summarise(std::span<const Outcome> outcomes);

std::string to_text(const Scenario& scenario, std::span<const Outcome> outcomes);
/// One run's object, or for several an object with a list of them in "runs".
std::string to_json(const Scenario& scenario, std::span<const Outcome> outcomes);
/// A page that needs no network.
std::string to_html(const Scenario& scenario, std::span<const Outcome> outcomes);

}  // namespace softhca::sim
