#include "preload/common/process_device.hpp"

#include <cstdlib>

#include "config/options.hpp"
#include "os/fork.hpp"
#include "os/threads.hpp"
#include "runtime/observe/profile_source.hpp"

namespace softhca::preload {
namespace {

using Devices = std::span<const std::unique_ptr<runtime::Device>>;

using DeviceList = std::vector<std::unique_ptr<runtime::Device>>;

constinit PerProcess<DeviceList> device_lists;

Devices devices_if_made() {
  const DeviceList* list = device_lists.find();
  return list != nullptr ? *list : Devices{};
}

/// The device may be opened by another thread, even after the main one has left.
[[gnu::constructor]] void watch_from_the_start() { watch_main_thread(); }

[[gnu::destructor]] void finish_at_exit() {
  for (const auto& device : devices_if_made()) device->prepare_for_exit();
  if (std::ranges::none_of(devices_if_made(), [](auto& one) { return one->faults().has_rules(); }))
    return;
  std::vector<runtime::Faults*> faults;
  for (const auto& device : devices_if_made()) faults.push_back(&device->faults());
  runtime::Faults::report_unfired(faults);
}

std::unique_ptr<DeviceList> make_devices() {
  static constinit bool has_tried = false;
  const bool is_first_try = !std::exchange(has_tried, true);

  const auto settings = settings_from_environment(std::getenv);
  auto profile = settings.and_then(runtime::profile_for);
  if (!profile) {
    if (is_first_try) runtime::Log{Settings{}}.notice("there is no device: " + profile.error());
    return nullptr;
  }
  auto list = std::make_unique<DeviceList>();
  for (; profile->device_index < profile->devices.size(); ++profile->device_index) {
    Settings own = *settings;
    if (!profile->device().netdev.empty()) own.netdev = profile->device().netdev;
    list->push_back(std::make_unique<runtime::Device>(std::move(own), *profile));
  }
  return list;
}

}  // namespace

Devices process_devices() {
  if (const Devices devices = devices_if_made(); !devices.empty()) return devices;
  const NoCancel guard;
  device_lists.find_or_make(make_devices);
  return devices_if_made();
}

void finish_acknowledging() {
  for (const auto& device : devices_if_made()) device->finish_acknowledging();
}

runtime::Device* process_device(std::string_view name) {
  for (const auto& device : process_devices()) {
    if (device->profile().device().name == name) return device.get();
  }
  return nullptr;
}

runtime::Device* process_device() {
  const Devices devices = process_devices();
  return devices.empty() ? nullptr : devices.front().get();
}

}  // namespace softhca::preload
