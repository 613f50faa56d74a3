#pragma once

#include <string>

#include "core/base/time.hpp"

struct screen;

namespace softhca::cli {

/// The whole terminal, for as long as this lives.
class Screen {
 public:
  /// Throws a Failure for a terminal that ncurses does not know.
  Screen();
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  /// Shows as much of `text` as fits, for `time`. A line that follows an empty one is a heading.
  /// Returns false if the user wants to leave.
  bool show(const std::string& text, Duration time);

 private:
  screen* terminal_;
};

}  // namespace softhca::cli
