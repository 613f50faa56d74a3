// The counters as `softhca stat` shows them. Users' scripts rely on the names.
#pragma once

#include <string_view>

#include "core/transport/counters.hpp"

namespace softhca::runtime {

struct NamedCounter {
  transport::Counter counter;
  std::string_view name;
  std::string_view meaning;
};

inline constexpr auto kNamedCounters = [] {
  using enum transport::Counter;
  return std::to_array<NamedCounter>({
      {kSentPackets, "sent_packets", "Packets sent"},
      {kSentBytes, "sent_bytes", "Bytes of payload sent"},
      {kReceivedPackets, "received_packets", "Packets received"},
      {kReceivedBytes, "received_bytes", "Bytes of payload received"},
      {kDroppedPackets, "dropped_packets",
       "Packets for no QP or an unready one, from the wrong address, or beyond a backlog"},
      {kBadChecksums, "bad_checksums", "Packets that came damaged"},
      {kBadPartitionKeys, "bad_partition_keys", "Packets with another P_Key"},
      {kBadQueueKeys, "bad_queue_keys", "Datagrams with another Q_Key"},
      {kDuplicateRequests, "duplicate_requests", "Requests that came again"},
      {kOutOfSequence, "out_of_sequence", "Requests that came after a gap"},
      {kOutOfBuffer, "out_of_buffer", "Messages that found no receive posted"},
      {kSequenceNaksReceived, "sequence_naks_received", "Times that a peer reported a gap"},
      {kImpliedSequenceNaks, "implied_sequence_naks", "Responses that were found to be lost"},
      {kRnrNaksReceived, "rnr_naks_received", "Times that a peer had no receive posted"},
      {kAckTimeouts, "ack_timeouts", "Times that no acknowledgement came"},
      {kRequesterErrors, "requester_errors", "Send requests that failed"},
      {kResponderErrors, "responder_errors", "Requests of peers that failed here"},
      {kFlushedRequests, "flushed_requests", "Work requests flushed"},
      {kResentPackets, "resent_packets", "Packets sent again on a lossy link"},
      {kProbes, "probes", "Duplicates sent to end a short silence"},
      {kMarkedPackets, "marked_packets", "Packets that came with a congestion mark"},
      {kCnpsSent, "cnps_sent", "Congestion notification packets sent"},
      {kCnpsReceived, "cnps_received", "Congestion notification packets received"},
  });
}();

static_assert(kNamedCounters.size() == static_cast<std::size_t>(transport::Counter::kCount),
              "every counter has a name");

}  // namespace softhca::runtime
