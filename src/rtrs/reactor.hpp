#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "rtrs/file_descriptor.hpp"
#include "rtrs/handles.hpp"
#include "rtrs/heartbeat_monitor.hpp"

namespace softhca::rtrs {

class ConnectionSet;

/// A copy of an event of the connection manager, so that its id can be destroyed in response.
struct CmEvent {
  rdma_cm_id* id;
  rdma_cm_event_type type;
  int status;
  std::vector<std::uint8_t> private_data;
};

/// Waits for the connection manager and for completion channels, and tells the connection sets of
/// both. Its owner's lock guards it.
class Reactor {
 public:
  /// `on_other_event` gets the events of ids that belong to no connection set: listeners and their
  /// offspring.
  explicit Reactor(std::function<void(const CmEvent&)> on_other_event = {});

  /// The events of the id go to the ConnectionSet that its `context` points to, if any.
  Owned<rdma_cm_id> create_id();

  void watch(int completion_channel, ConnectionSet& connections);
  void forget(int completion_channel);

  /// Releases `lock` until an event, wake() or `deadline`. Then delivers the events.
  void wait(std::unique_lock<std::mutex>& lock, Instant deadline);
  void wake();

 private:
  void add(int descriptor);
  void deliver_cm_events();

  std::function<void(const CmEvent&)> on_other_event_;
  Owned<rdma_event_channel> cm_channel_;
  FileDescriptor epoll_;
  FileDescriptor doorbell_;
  std::unordered_map<int, ConnectionSet*> sets_;
};

}  // namespace softhca::rtrs
