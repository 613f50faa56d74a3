// What the firmware keeps for each verbs object.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "adapter/object_table.hpp"
#include "adapter/qp_numbers.hpp"
#include "transport/queue_pair.hpp"

namespace softhca::adapter {

struct DomainObject : Object {
  transport::Domain id{};
};

/// A region or a window.
struct KeyObject : Object {
  Use<DomainObject> domain;
  Key key;
  transport::Grant grant;
};

struct AddressObject : Object {
  Use<DomainObject> domain;
};

/// A queue that queue pairs feed or draw from, and that must therefore be in their shard. It moves
/// only while none uses it, and only under the lock of the shard that it leaves.
struct SharedQueueObject : Object {
  std::atomic<ShardIndex> shard = 0;
};

struct CqObject : SharedQueueObject {
  CqObject(std::uint32_t capacity, bool wants_timestamps, transport::Listener& listener)
      : queue{capacity, wants_timestamps, listener} {}

  transport::CompletionQueue queue;
};

struct SrqObject : SharedQueueObject {
  SrqObject(DomainObject* owner, const ibv_srq_attr& sizes, transport::Listener& listener)
      : domain{owner}, queue{sizes.max_wr, sizes.max_sge, owner->id, listener} {}

  Use<DomainObject> domain;
  transport::ReceiveQueue queue;
};

struct QpObject : Object {
  Use<DomainObject> domain;
  Use<CqObject> send_cq;
  Use<CqObject> receive_cq;
  Use<SrqObject> srq;
  std::vector<Gid> groups;
  /// Made and destroyed under its shard's lock.
  std::optional<transport::QueuePair> qp;
};

}  // namespace softhca::adapter
