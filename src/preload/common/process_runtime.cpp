#include "preload/common/process_runtime.hpp"

#include <cstdlib>

#include "config/options.hpp"
#include "os/fork.hpp"
#include "os/threads.hpp"
#include "runtime/observe/profile_source.hpp"

namespace softhca::preload {
namespace {

constinit PerProcess<runtime::Runtime> runtimes;

/// The device may be opened by another thread, even after the main one has left.
[[gnu::constructor]] void watch_from_the_start() { watch_main_thread(); }

[[gnu::destructor]] void finish_at_exit() {
  if (runtime::Runtime* runtime = runtimes.find()) runtime->prepare_for_exit();
}

std::unique_ptr<runtime::Runtime> make_runtime() {
  static constinit bool has_tried = false;
  const bool is_first_try = !std::exchange(has_tried, true);

  const auto settings = settings_from_environment(std::getenv);
  const auto profile = settings.and_then(runtime::profile_for);
  if (profile) return std::make_unique<runtime::Runtime>(*settings, *profile);
  if (is_first_try) runtime::Log{Settings{}}.notice("there is no device: " + profile.error());
  return nullptr;
}

}  // namespace

runtime::Runtime* process_runtime() {
  if (runtime::Runtime* runtime = runtimes.find()) return runtime;
  const NoCancel guard;
  return runtimes.find_or_make(make_runtime);
}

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

void finish_acknowledging() {
  if (runtime::Runtime* runtime = runtimes.find()) runtime->finish_acknowledging();
}

}  // namespace softhca::preload
