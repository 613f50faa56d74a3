// In the extended reliable connection service (XRC), each request names the shared receive queue
// that it is for. That queue, and not the queue pair, gives it a protection domain and a completion
// queue, and may be in another process. So the queue pair only keeps order, and passes each
// request on to the queue.
#pragma once

#include <compare>
#include <optional>
#include <vector>

#include "core/transport/responder/placement.hpp"

namespace softhca::transport {

/// Equal in all the processes that share an XRC domain.
struct XrcDomain {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  auto operator<=>(const XrcDomain&) const = default;
};

struct XrcRequest {
  enum class Task : std::uint8_t {
    kExecute,  ///< A read request is only checked.
    kRead,     ///< Fetch `piece` bytes, if all `header.length` may be read.
    kAbandon,  ///< The rest of the message will not come.
  };

  Task task{};
  /// The outcome repeats this number.
  std::uint32_t ticket = 0;
  std::uint32_t piece = 0;
  XrcDomain domain;
  wire::Header header;
};

/// For an atomic, the value that was found.
using XrcOutcome = Executed<std::uint64_t>;

/// The outcome of a request for which there is no queue in the domain.
XrcOutcome no_such_queue(const XrcRequest& request);
/// Of a request that has a reply.
XrcOutcome execute(Placement& placement, const Arrival& packet, WriteBack& write_back);
XrcOutcome outcome_of_flush(const WriteBack& write_back, bool is_written);

/// Takes requests to the queues of other processes.
class XrcForwarder {
 public:
  virtual ~XrcForwarder() = default;

  /// Never waits. Returns false if no process could have the queue. Otherwise the outcome is given
  /// later to Shard::deliver_xrc_outcome(), even if that process dies.
  virtual bool carry(const XrcRequest& request, Bytes payload) = 0;
};

/// A shared receive queue as the queue pairs of its XRC domain see it.
class XrcQueue {
 public:
  struct Config {
    /// From the same range as QP numbers, so that it too leads to its process and shard.
    Qpn number;
    XrcDomain domain;
    ReceiveQueue* receives = nullptr;
    CompletionQueue* completions = nullptr;
  };

  XrcQueue(Shard& shard, const Config& config);
  XrcQueue(const XrcQueue&) = delete;
  XrcQueue& operator=(const XrcQueue&) = delete;
  ~XrcQueue();

  Qpn number() const { return config_.number; }

  /// `fetched` has room for the piece of a read. `write_back` is as for Placement::execute().
  XrcOutcome run(const XrcRequest& request, Bytes payload, MutableBytes fetched,
                 WriteBack& write_back);

 private:
  struct Unfinished : Placement {
    using Placement::Placement;
    wire::Kind kind{};
  };
  /// A message that has begun and not ended, or room for one.
  using Message = std::optional<Unfinished>;

  Target target_for(Qpn qp) const;
  Message& message_from(Qpn qp);
  XrcOutcome place(const Arrival& packet);
  void give_up(Message& message, const Rejection& rejection, Qpn qp);

  Shard& shard_;
  Config config_;
  std::vector<Message> messages_;
};

}  // namespace softhca::transport
