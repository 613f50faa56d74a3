#pragma once

#include "cli/explain/glossary.hpp"

namespace softhca::cli {

struct Readings {
  std::vector<const Term*> terms;
  /// About readings that are tempting and wrong.
  std::vector<std::string> notes;
};

/// What a number, a name or a line of a log may mean. A lone number gets every reading that it
/// has. In a line, the words before a number narrow them down.
Readings find_readings(std::string_view text);

}  // namespace softhca::cli
