#include "torture/coverage.hpp"

#include <cstdio>
#include <map>

namespace softhca::torture {
namespace {

constexpr std::string_view kMustHappen[] = {
    // Services and requests that succeed.
    "RC", "UC", "UD", "XRC_SEND", "SEND", "SEND_WITH_IMM", "SEND_WITH_INV", "RDMA_WRITE",
    "RDMA_WRITE_WITH_IMM", "RDMA_READ", "ATOMIC_CMP_AND_SWP", "ATOMIC_FETCH_AND_ADD",
    "ATOMIC_WRITE", "FLUSH", "BIND_MW", "LOCAL_INV", "receive: from an SRQ",
    "request: through a window", "request: to a group", "request: fenced behind a read",
    "request: reads what is being written", "XRC: request to another process",
    "ring: carried a run", "ring: carried a cursor", "ring: probed",
    // Faults.
    "packet: dropped", "packet: corrupted", "packet: delayed", "packet: duplicated",
    "packet: reordered", "packet: met a port that was down", "socket: full", "ring: crowded",
    "node: stopped", "rule: complete", "rule: qp-error", "rule: fatal", "request: lost its region",
    // Recovery.
    "transport: timeouts", "transport: sequence NAKs", "transport: implied NAKs",
    "transport: RNR NAKs", "transport: probes", "transport: congestion notices",
    "QP: recovered from SQE", "QP: used again after a reset", "QP: ended while in use",
    // Errors and events.
    "LOC_LEN_ERR", "LOC_PROT_ERR", "REM_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_OP_ERR",
    "REM_INV_RD_REQ_ERR", "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "WR_FLUSH_ERR", "CQ_ERR",
    "SQ_DRAINED", "SRQ_LIMIT_REACHED", "CQ: event", "CM: established", "CM: rejected",
    "CM: disconnected", "CM: unreachable"};

}  // namespace

bool report_coverage() {
  std::map<std::string_view, std::uint64_t> counts{tally().begin(), tally().end()};
  for (const std::string_view name : kMustHappen) counts.try_emplace(name);
  bool is_complete = true;
  for (const auto& [name, count] : counts) {
    std::puts(fmt::format("{:>10}  {}{}", count, name, count == 0 ? "  <- MISSING" : "").c_str());
    is_complete &= count != 0;
  }
  return is_complete;
}

}  // namespace softhca::torture
