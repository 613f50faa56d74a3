#pragma once

#include <unistd.h>

#include <fmt/format.h>

namespace softhca::cli {

/// Progress on standard error. A terminal has one line, which is rewritten and at last erased.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() {
    if (is_shown_ && is_terminal_) std::fputs(kErase, stderr);
  }

  bool is_terminal() const { return is_terminal_; }
  void show(std::string_view text) {
    is_shown_ = true;
    fmt::print(stderr, "{}{}{}", is_terminal_ ? kErase : "", text, is_terminal_ ? "" : "\n");
  }

 private:
  static constexpr const char* kErase = "\r\033[K";

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_shown_ = false;
};

}  // namespace softhca::cli
