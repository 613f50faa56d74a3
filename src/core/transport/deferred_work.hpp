#pragma once

#include <cstdint>

namespace softhca::transport {

/// What a shard needs from its next post or poll, beside the message at hand. Whoever leaves such
/// work notes it here, so that a call which finds none has made only one test.
class DeferredWork {
 public:
  enum Kind : std::uint8_t {
    kQueued = 1,         ///< An acknowledgement, a doorbell, or a QP that waits for its link.
    kNetwork = 2,        ///< The shard has links that gather datagrams.
    kJoinedShards = 4,   ///< Other shards are served with this one.
    kParkedThread = 8,   ///< The progress thread must hear of any new work.
    kLingering = 16,     ///< A poll may have to wait for the answer to a write.
    kUnwrittenLog = 32,  ///< A failure may have yet to be written to the log.
  };

  bool any() const { return kinds_ != 0; }
  bool has(Kind kind) const { return (kinds_ & kind) != 0; }
  void add(Kind kind) { kinds_ |= kind; }
  void remove(Kind kind) { kinds_ &= ~kind; }

 private:
  std::uint8_t kinds_ = 0;
};

}  // namespace softhca::transport
