#include "dropin/process_device.hpp"

#include <pthread.h>

#include <cstdlib>

#include "base/options.hpp"

namespace softhca::dropin {
namespace {

struct DeviceRecord {
  host::Device device;
  /// The devices of our ancestors, to which inherited objects still point.
  DeviceRecord* inherited;
};

constinit std::atomic<DeviceRecord*> newest_record = nullptr;
constinit std::atomic_flag is_being_made;

host::Device* device_if_made() {
  DeviceRecord* record = newest_record.load(std::memory_order_acquire);
  return record != nullptr && !record->device.is_inherited() ? &record->device : nullptr;
}

void disown_in_child() {
  if (host::Device* device = device_if_made()) device->mark_inherited();
  is_being_made.clear();
}

[[gnu::destructor]] void finish_at_exit() {
  if (host::Device* device = device_if_made()) device->prepare_for_exit();
}

void make_device() {
  static constinit bool has_tried = false;
  const bool is_first_try = !std::exchange(has_tried, true);
  if (is_first_try) pthread_atfork(nullptr, nullptr, disown_in_child);

  auto settings = settings_from_environment(std::getenv);
  if (!settings) {
    if (is_first_try) host::Log{Settings{}}.notice("there is no device: " + settings.error());
    return;
  }
  newest_record = new DeviceRecord{{std::move(*settings), adapter::Profile{}}, newest_record};
}

}  // namespace

host::Device* process_device() {
  if (host::Device* device = device_if_made()) return device;
  const host::NoCancel guard;
  while (is_being_made.test_and_set()) sched_yield();
  if (device_if_made() == nullptr) make_device();
  is_being_made.clear();
  return device_if_made();
}

}  // namespace softhca::dropin
