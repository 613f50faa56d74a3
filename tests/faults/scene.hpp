#pragma once

#include <map>
#include <string>

#include "fixture/fixture.hpp"

namespace softhca::test {

using Variables = std::map<std::string, std::string>;

/// Runs `body` in a child, which gets a device of its own with these settings, and returns what it
/// wrote to standard error, up to and including its exit.
std::string run_scene(const Variables& variables, const std::function<void()>& body);

inline std::string run_with_faults(const std::string& rules, const std::function<void()>& body) {
  return run_scene({{"SOFTHCA_FAULT", rules}, {"SOFTHCA_SEED", "1"}}, body);
}

/// `text` is a profile, less its version.
std::string run_with_profile(const std::string& text, const std::function<void()>& body,
                             Variables variables = {});

/// Whether some of `text` matches the POSIX extended regular expression.
testing::AssertionResult says(const std::string& text, const std::string& expression);

/// Null, with errno set, if there is no such device or it cannot be opened.
Owned<ibv_context> try_open(int index = 0);

}  // namespace softhca::test
