#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <thread>
#include <vector>

#include "rtrs/file_descriptor.hpp"
#include "softhca/rtrs/common.hpp"

namespace softhca::block {

/// Notices when the RDMA devices of this process fail or are removed.
///
/// librdmacm keeps one context of each device for the life of a process, so only a new process can
/// use a device that has come back. The watch takes all asynchronous events of those contexts.
class DeviceWatch {
 public:
  /// `log` hears of each device that is lost. Both are called on the watch's own thread. Throws an
  /// rtrs::Error.
  DeviceWatch(rtrs::Log log, std::function<void()> on_all_lost);
  ~DeviceWatch();

 private:
  void watch(std::vector<ibv_context*> devices) const;

  rtrs::Log log_;
  std::function<void()> on_all_lost_;
  rtrs::FileDescriptor dismissal_;
  std::thread thread_;
};

}  // namespace softhca::block
