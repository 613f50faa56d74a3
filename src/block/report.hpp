#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "config/options.hpp"

namespace softhca::block {

/// Writes one line to standard error.
inline void report(const std::string& line) { std::fprintf(stderr, "softhca: %s\n", line.c_str()); }

/// The same, unless the user has asked for --quiet.
inline void report_news(const std::string& line) {
  static const bool is_quiet =
      settings_from_environment(std::getenv)
          .map([](const Settings& settings) { return settings.verbosity == Verbosity::kQuiet; })
          .value_or(false);
  if (!is_quiet) report(line);
}

}  // namespace softhca::block
