#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "base/settings.hpp"
#include "transport/environment.hpp"

namespace softhca::host {

/// What the adapter tells its user, on standard error or in the file of --log.
class Log {
 public:
  explicit Log(const Settings& settings)
      : verbosity_{settings.verbosity}, file_{settings.log_file} {}

  bool is_verbose() const { return verbosity_ == Verbosity::kVerbose; }

  /// Only the first few failures of a kind are explained. summarise() counts the rest.
  void explain(const transport::Failure& failure);
  /// Something that the user should know. The same text is never said twice.
  void notice(const std::string& text);
  /// The same, for a caller that limits its own rate.
  void tell(const std::string& text) const;
  /// Said only with --verbose.
  void trace(const std::string& text) const;
  void summarise();

 private:
  void say(const std::string& text) const;

  Verbosity verbosity_;
  std::string file_;
  std::mutex mutex_;
  /// By the number of the cause.
  std::map<std::uint32_t, std::uint64_t> failures_;
  std::set<std::string> notices_;
};

}  // namespace softhca::host
