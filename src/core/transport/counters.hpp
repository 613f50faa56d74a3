#pragma once

#include <cstdint>
#include <iterator>

namespace softhca::transport {

enum class Counter {
  kSentPackets,
  kSentBytes,
  kReceivedPackets,
  kReceivedBytes,
  kDroppedPackets,  ///< For no QP, for one that is not ready, or from the wrong address.
  kBadChecksums,
  kBadPartitionKeys,
  kBadQueueKeys,
  kDuplicateRequests,
  kOutOfSequence,
  kOutOfBuffer,  ///< A message found no receive posted.
  kSequenceNaksReceived,
  kImpliedSequenceNaks,  ///< A later response showed that an earlier one was lost.
  kRnrNaksReceived,
  kAckTimeouts,
  kRequesterErrors,
  kResponderErrors,
  kFlushedRequests,
  kResentPackets,  ///< On lossy links.
  kProbes,         ///< A short silence after earlier losses made a requester send a duplicate.
  kMarkedPackets,  ///< Received with the mark of a congested switch.
  kCnpsSent,       ///< Congestion notification packets.
  kCnpsReceived,
  kCount,
};

class Counters {
 public:
  std::uint64_t& operator[](Counter counter) { return values_[static_cast<std::size_t>(counter)]; }
  std::uint64_t operator[](Counter counter) const {
    return values_[static_cast<std::size_t>(counter)];
  }

  void add(Counter counter, std::uint64_t amount) {
    values_[static_cast<std::size_t>(counter)] += amount;
  }

  Counters& operator+=(const Counters& other) {
    for (std::size_t i = 0; i < std::size(values_); ++i) values_[i] += other.values_[i];
    return *this;
  }

 private:
  /// With a std::array, the compiler would take each count for a store to any other number.
  std::uint64_t values_[static_cast<std::size_t>(Counter::kCount)]{};
};

}  // namespace softhca::transport
