#include "block/device_watch.hpp"

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>

#include "rtrs/handles.hpp"
#include "rtrs/thread.hpp"

namespace softhca::block {
namespace {

std::vector<ibv_context*> devices_of_rdma_cm() {
  int count = 0;
  ibv_context** const list = rdma_get_devices(&count);
  rtrs::must(list == nullptr ? -1 : 0, "list the RDMA devices");
  std::vector<ibv_context*> devices{list, list + count};
  rdma_free_devices(list);
  for (const ibv_context* device : devices) fcntl(device->async_fd, F_SETFL, O_NONBLOCK);
  return devices;
}

/// Takes the events that are waiting. The kernel cuts off those of a device that it has removed.
bool has_been_lost(ibv_context* device) {
  for (ibv_async_event event{}; ibv_get_async_event(device, &event) == 0;) {
    const bool is_fatal = event.event_type == IBV_EVENT_DEVICE_FATAL;
    ibv_ack_async_event(&event);
    if (is_fatal) return true;
  }
  return errno != EAGAIN && errno != EINTR;
}

}  // namespace

DeviceWatch::DeviceWatch(rtrs::Log log, std::function<void()> on_all_lost)
    : log_{std::move(log)},
      on_all_lost_{std::move(on_all_lost)},
      dismissal_{rtrs::must(eventfd(0, EFD_CLOEXEC), "create an event descriptor")},
      thread_{rtrs::start_thread("block-devices",
                                 [this, devices = devices_of_rdma_cm()] { watch(devices); })} {}

DeviceWatch::~DeviceWatch() {
  eventfd_write(dismissal_.get(), 1);
  thread_.join();
}

void DeviceWatch::watch(std::vector<ibv_context*> devices) const {
  while (!devices.empty()) {
    std::vector<pollfd> awaited{{.fd = dismissal_.get(), .events = POLLIN}};
    for (const ibv_context* device : devices) {
      awaited.push_back({.fd = device->async_fd, .events = POLLIN});
    }
    poll(awaited.data(), awaited.size(), -1);
    if (awaited.front().revents != 0) return;

    std::erase_if(devices, [this](ibv_context* device) {
      if (!has_been_lost(device)) return false;
      log_(std::string{"the RDMA device "} + ibv_get_device_name(device->device) +
           " has failed or been removed; restart this program to use it again");
      return true;
    });
  }
  on_all_lost_();
}

}  // namespace softhca::block
