#include "scene.hpp"

#include <regex.h>
#include <sys/mman.h>

namespace softhca::test {

std::string run_scene(const Variables& variables, const std::function<void()>& body) {
  const CapturedStderr log;
  Peer child = Peer::forked([&](const Mailbox&) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    body();
    // The library's last words come from its destructor.
    std::exit(testing::Test::HasFailure() ? 1 : 0);
  });
  EXPECT_EQ(child.wait(), 0) << log.text();
  return log.text();
}

std::string run_with_profile(const std::string& text, const std::function<void()>& body,
                             Variables variables) {
  const Descriptor file{memfd_create("profile", 0)};
  const std::string contents = "version = 1\n" + text;
  EXPECT_EQ(write(file.get(), contents.data(), contents.size()), std::ssize(contents));
  variables["SOFTHCA_FIRMWARE"] = "/proc/self/fd/" + std::to_string(file.get());
  return run_scene(variables, body);
}

testing::AssertionResult says(const std::string& text, const std::string& expression) {
  regex_t compiled;
  must(regcomp(&compiled, expression.c_str(), REG_EXTENDED | REG_NOSUB));
  const bool matches = regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return testing::AssertionResult{matches} << expression << "\nin:\n" << text;
}

Owned<ibv_context> try_open(int index) {
  int count = 0;
  ibv_device** devices = ibv_get_device_list(&count);
  errno = ENODEV;
  Owned<ibv_context> context{index < count ? ibv_open_device(devices[index]) : nullptr};
  ibv_free_device_list(devices);
  return context;
}

}  // namespace softhca::test
