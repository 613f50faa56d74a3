#include "preload/common/process_runtime.hpp"

#include <array>
#include <csignal>
#include <cstdlib>

#include <fmt/format.h>

#include "config/options.hpp"
#include "os/fault_guard.hpp"
#include "os/fork.hpp"
#include "os/threads.hpp"
#include "runtime/observe/process_chooser.hpp"
#include "runtime/observe/profile_source.hpp"

namespace softhca::preload {
namespace {

constinit PerProcess<runtime::Runtime> runtimes;

/// The device may be opened by another thread, even after the main one has left.
[[gnu::constructor]] void watch_from_the_start() { watch_main_thread(); }

/// A program may fork before its first RDMA call, and each child needs a name for its choices.
[[gnu::constructor]] void follow_forks_from_the_start() { follow_lineage(); }

[[gnu::destructor]] void finish_at_exit() {
  if (runtime::Runtime* runtime = runtimes.find()) runtime->prepare_for_exit();
}

std::unique_ptr<runtime::Runtime> make_runtime() {
  static constinit bool has_tried = false;
  const bool is_first_try = !std::exchange(has_tried, true);
  if (is_first_try) {
    // The hook on _exit() would do, but not every system lets the C library be patched.
    on_exit([](int status, void*) { explain_exit(status); }, nullptr);
    observe_fatal_faults(explain_fatal_signal);
  }

  const auto settings = settings_from_environment(std::getenv);
  auto profile = settings.and_then(runtime::profile_for);
  if (profile) {
    profile->grants_exact_sizes = runtime::has_exact_depths(*settings);
    return std::make_unique<runtime::Runtime>(*settings, *profile);
  }
  if (is_first_try) runtime::Log{Settings{}}.notice("there is no device: " + profile.error());
  return nullptr;
}

}  // namespace

runtime::Runtime* process_runtime() {
  if (runtime::Runtime* runtime = runtimes.find()) return runtime;
  const NoCancel guard;
  return runtimes.find_or_make(make_runtime);
}

runtime::Runtime* find_process_runtime() { return runtimes.find(); }

std::span<const std::unique_ptr<runtime::Device>> process_devices() {
  const runtime::Runtime* runtime = process_runtime();
  if (runtime == nullptr) return {};
  return runtime->devices();
}

runtime::Device* process_device(std::string_view name) {
  for (const auto& device : process_devices()) {
    if (device->profile().device().name == name) return device.get();
  }
  return nullptr;
}

void explain_exit(int status) {
  runtime::Runtime* runtime = runtimes.find();
  if (runtime == nullptr) return;
  std::array<char, 32> words{};
  if ((status & 0xff) != 0) fmt::format_to(words.data(), "exited with {}", status & 0xff);
  runtime->log().finish_kept(words.data());
}

void explain_fatal_signal(int signal) {
  runtime::Runtime* runtime = runtimes.find();
  if (runtime == nullptr) return;
  if (signal == SIGABRT) runtime->log().finish_kept("aborted");
  if (signal == SIGKILL) runtime->log().finish_kept("killed itself");
  if (is_fault_signal(signal)) runtime->log().finish_kept("crashed");
}

void finish_acknowledging() {
  if (runtime::Runtime* runtime = runtimes.find()) runtime->finish_acknowledging();
}

}  // namespace softhca::preload
