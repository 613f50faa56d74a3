#include "preload/port_counters.hpp"

namespace softhca::preload {
namespace {

using transport::Counter;

struct CounterFile {
  const char* name;
  Counter counter;
  std::uint64_t unit = 1;
};

/// The InfiniBand specification's. It counts data in words of 4 bytes.
constexpr auto kStandardFiles = std::to_array<CounterFile>({
    {"port_xmit_data", Counter::kSentBytes, 4},
    {"port_rcv_data", Counter::kReceivedBytes, 4},
    {"port_xmit_packets", Counter::kSentPackets},
    {"port_rcv_packets", Counter::kReceivedPackets},
    {"port_rcv_errors", Counter::kBadChecksums},
    {"port_rcv_constraint_errors", Counter::kBadPartitionKeys},
});

/// These count faults of cables, switches and virtual shards, and the device has none of those.
constexpr std::array kFilesOfAbsentParts{"VL15_dropped",
                                         "excessive_buffer_overrun_errors",
                                         "link_downed",
                                         "link_error_recovery",
                                         "local_link_integrity_errors",
                                         "port_rcv_remote_physical_errors",
                                         "port_rcv_switch_relay_errors",
                                         "port_xmit_constraint_errors",
                                         "port_xmit_discards",
                                         "port_xmit_wait",
                                         "symbol_error"};

/// Named as on mlx5 adapters, down to the last four, which they lack.
constexpr auto kHardwareFiles = std::to_array<CounterFile>({
    {"duplicate_request", Counter::kDuplicateRequests},
    {"out_of_sequence", Counter::kOutOfSequence},
    {"out_of_buffer", Counter::kOutOfBuffer},
    {"packet_seq_err", Counter::kSequenceNaksReceived},
    {"implied_nak_seq_err", Counter::kImpliedSequenceNaks},
    {"rnr_nak_retry_err", Counter::kRnrNaksReceived},
    {"local_ack_timeout_err", Counter::kAckTimeouts},
    {"req_cqe_error", Counter::kRequesterErrors},
    {"resp_cqe_error", Counter::kResponderErrors},
    {"rx_icrc_encapsulated", Counter::kBadChecksums},
    {"np_ecn_marked_roce_packets", Counter::kMarkedPackets},
    {"np_cnp_sent", Counter::kCnpsSent},
    {"rp_cnp_handled", Counter::kCnpsReceived},
    {"cqe_flush_error", Counter::kFlushedRequests},
    {"resent_packets", Counter::kResentPackets},
    {"dropped_packets", Counter::kDroppedPackets},
    {"qkey_violations", Counter::kBadQueueKeys},
});

}  // namespace

void describe_counters(PortDescription& port, const std::function<transport::Counters()>& read) {
  const auto describe = [&](const CounterFile& file) {
    return CounterDescription{file.name,
                              [read, &file] { return read()[file.counter] / file.unit; }};
  };
  for (const CounterFile& file : kStandardFiles) port.counters.push_back(describe(file));
  for (const char* name : kFilesOfAbsentParts) port.counters.push_back({name, [] { return 0; }});
  for (const CounterFile& file : kHardwareFiles) port.hw_counters.push_back(describe(file));
}

}  // namespace softhca::preload
