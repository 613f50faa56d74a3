#pragma once

#include <stdexcept>
#include <string>

namespace softhca::cli {

/// The launcher's own exit statuses. The last three are those of env(1).
enum class ExitStatus {
  kFailed = 1,
  kUsage = 2,
  kBrokenInstallation = 125,
  kProgramNotRunnable = 126,
  kProgramNotFound = 127,
};

/// Ends the command. main() prints the message and exits with the status.
class Failure : public std::runtime_error {
 public:
  Failure(ExitStatus status, const std::string& message)
      : std::runtime_error{message}, status_{status} {}

  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

}  // namespace softhca::cli
