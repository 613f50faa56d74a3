#include "cli/explain/glossary.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include <fmt/format.h>

#include "core/base/system_names.hpp"
#include "core/base/text.hpp"
#include "core/device/command_catalogue.hpp"
#include "core/errors/catalogue.hpp"
#include "core/errors/names.hpp"

namespace softhca::cli {
namespace {

struct Gloss {
  std::uint32_t number;
  /// For a completion status, the phrase of ibv_wc_status_str().
  const char* name;
  const char* meaning;
  const char* advice = "";
};

constexpr const char* kOnlyReliableDatagram =
    "belongs to reliable datagrams, which no adapter in use offers";

constexpr Gloss kCompletionGlosses[] = {
    {0, "", "the request succeeded"},
    {1, "local length error", "a message is too long for the port, or for the receive buffer",
     "Compare the message with the buffer. A datagram needs 40 more bytes, and must fit the MTU."},
    {2, "local QP operation error", "the request does not suit this QP",
     "Check the opcode and the number of SGEs against the QP's type and capacities."},
    {3, "local EE context operation error", kOnlyReliableDatagram},
    {4, "local protection error", "a buffer of the request is not covered by its lkey",
     "Check that the buffer lies inside the region, that the region is still registered and in the "
     "QP's protection domain, and that it has LOCAL_WRITE if data arrives in it."},
    {5, "Work Request Flushed Error", "the QP was already in the error state",
     "Look for the first completion or event of this QP that is not a flush, or for a disconnect."},
    {6, "memory bind operation error", "a window could not be bound, or a key invalidated",
     "Check the region's MW_BIND right, the range and the window's type."},
    {7, "bad response error", "the peer's response does not answer the request",
     "Check that both ends have the same path_mtu."},
    {8, "local access error", "a peer's write with immediate data broke the rules of our key",
     "Check the rkey, the range and the rights that the peer was given."},
    {9, "remote invalid request error", "the peer could not execute the request",
     "Check the peer's qp_access_flags, max_dest_rd_atomic and receive buffer size. If only large "
     "messages fail, the ends have different path MTUs."},
    {10, "remote access error", "the peer's key does not allow the access",
     "Check that the region is still registered, that the rkey is that device's, that the address "
     "is whole and in range, and the REMOTE_ access flags."},
    {11, "remote operation error", "the peer failed for a reason of its own",
     "Look at the peer's completions: its receive buffer probably has a bad lkey."},
    {12, "transport retry counter exceeded", "the peer did not acknowledge the request",
     "Check the GID index at both ends, that the peer is alive, that its QP exists, has reached "
     "RTR and is not in error, and for packet loss."},
    {13, "RNR retry counter exceeded", "the peer had no receive posted",
     "Post receives before the peer sends, or raise rnr_retry; 7 means for ever. "
     "With rdma_cm it is the rnr_retry_count that the receiver gives."},
    {14, "local RDD violation error", kOnlyReliableDatagram},
    {15, "remote invalid RD request", "the peer refused a reliable datagram or an XRC request",
     "With XRC, check the number of the remote SRQ and its domain."},
    {16, "aborted error", "the peer aborted the operation"},
    {17, "invalid EE context number", kOnlyReliableDatagram},
    {18, "invalid EE context state", kOnlyReliableDatagram},
    {19, "", "the adapter has failed", "Close the device and open it again."},
    {20, "response timeout error", "a management request had no response"},
    {21, "", "an error that has no status of its own", "Look at vendor_err."},
};

constexpr Gloss kMlx5Glosses[] = {
    {0x81, "RETRY_EXC_ERR", "it comes with status 12"},
    {0x87, "RNR_RETRY_EXC_ERR", "it comes with status 13"},
    {0x88, "REM_ACCESS_ERR", "it comes with status 10"},
    {0xf5, "WR_FLUSH_ERR", "it comes with status 5"},
};

constexpr Gloss kRejectionGlosses[] = {
    {1, "NO_QP", "the peer has no QP available"},
    {2, "NO_EEC", "the peer has no end-to-end context available"},
    {3, "NO_RESOURCES", "the peer is out of resources"},
    {4, "TIMEOUT", "the peer gave up waiting during the handshake",
     "Answer connect requests sooner, and check for packet loss."},
    {5, "UNSUPPORTED", "the peer does not support the request"},
    {6, "INVALID_COMM_ID", "the peer does not know the connection", "Check whether it restarted."},
    {7, "INVALID_COMM_INSTANCE", "the peer does not know that instance of the connection"},
    {8, "INVALID_SERVICE_ID", "no listener: nothing listens on that port",
     "Start the server first, and check the port and the port space."},
    {9, "INVALID_TRANSPORT_TYPE", "the peer does not offer that type of QP"},
    {10, "STALE_CONN", "a stale connection: the QP number is still part of an earlier one",
     "Disconnect the earlier one first, or use a new QP."},
    {11, "RDC_NOT_EXIST", "the reliable datagram channel does not exist"},
    {12, "INVALID_GID", "the peer does not accept the addresses in the request",
     "Check that the address belongs to the peer's RDMA interface."},
    {13, "INVALID_LID", "the peer does not accept the path's LID"},
    {14, "INVALID_SL", "the peer does not accept the path's service level"},
    {15, "INVALID_TRAFFIC_CLASS", "the peer does not accept the path's traffic class"},
    {16, "INVALID_HOP_LIMIT", "the peer does not accept the path's hop limit"},
    {17, "INVALID_PACKET_RATE", "the peer does not accept the path's rate"},
    {18, "INVALID_ALT_GID", "the peer does not accept the alternate path's GID"},
    {19, "INVALID_ALT_LID", "the peer does not accept the alternate path's LID"},
    {20, "INVALID_ALT_SL", "the peer does not accept the alternate path's service level"},
    {21, "INVALID_ALT_TRAFFIC_CLASS",
     "the peer does not accept the alternate path's traffic class"},
    {22, "INVALID_ALT_HOP_LIMIT", "the peer does not accept the alternate path's hop limit"},
    {23, "INVALID_ALT_PACKET_RATE", "the peer does not accept the alternate path's rate"},
    {24, "PORT_CM_REDIRECT", "the peer wants the request sent to another connection manager"},
    {25, "PORT_REDIRECT", "the peer wants the request sent to another port"},
    {26, "INVALID_MTU", "the peer does not support the path MTU", "Lower the MTU."},
    {27, "INSUFFICIENT_RESP_RESOURCES", "the peer cannot take so many reads at a time",
     "Lower initiator_depth."},
    {28, "CONSUMER_DEFINED",
     "the peer's program refused: it called rdma_reject, or its accept failed and it destroyed the "
     "id",
     "Look at the peer's log, and at the private data of the event."},
    {29, "INVALID_RNR_RETRY", "the peer does not accept the RNR retry count"},
    {30, "DUPLICATE_LOCAL_COMM_ID", "the connection's identifier is already in use"},
    {31, "INVALID_CLASS_VERSION", "the peer speaks another version of the protocol"},
    {32, "INVALID_FLOW_LABEL", "the peer does not accept the path's flow label"},
    {33, "INVALID_ALT_FLOW_LABEL", "the peer does not accept the alternate path's flow label"},
    {35, "VENDOR_OPTION_NOT_SUPPORTED", "the peer refused the vendor's (ECE) options"},
};

constexpr Gloss kErrnoGlosses[] = {
    {EIO, "", "the device has failed", "Close the device and open it again."},
    {ENOMEM, "",
     "from a post, the queue is full, or there are too many SGEs or too much inline data; "
     "otherwise a limit of the device, or the locked-memory limit, has been reached",
     "Signal and poll sends more often; check ulimit -l. 'softhca run --verbose' says which."},
    {EFAULT, "", "the memory is not all mapped with the rights asked for"},
    {EBUSY, "",
     "a firmware command got no answer and timed out, so no status came; from a destroy, other "
     "objects still use the object",
     "Find which command it was. After a timeout the adapter may need a reset."},
    {ENODEV, "", "there is no device, or none has that address"},
    {EINVAL, "",
     "from ibv_modify_qp, a mask bit is missing or extra, is_global is 0 on RoCE, or a value is "
     "over a limit",
     "'softhca run --verbose' names the transition and the attribute."},
    {EOPNOTSUPP, "", "the device lacks the feature"},
    {ETIMEDOUT, "", "from rdma_cm, the peer's host did not answer",
     "Check the route, and that no firewall drops UDP port 4791."},
};

/// For what is looked up by name alone: events and firmware commands.
struct NameGloss {
  const char* name;
  const char* meaning;
  const char* advice = "";
};

constexpr const char* kReadTheCause = "Run the program on softhca, which prints the exact cause.";
constexpr const char* kCheckTheRoute =
    "Check the address, and that an RDMA interface has a route to it.";

// Both lists are in the order of their numbers.

constexpr NameGloss kEventGlosses[] = {
    {"CQ_ERR", "a CQ has overrun, and its QPs fail",
     "Make it as large as all the queues that feed it."},
    {"QP_FATAL", "a QP has failed, and no completion could say so",
     "Look for a CQ_ERR or an SRQ_ERR before it."},
    {"QP_REQ_ERR", "a peer's request was invalid, and the QP has failed", kReadTheCause},
    {"QP_ACCESS_ERR", "a peer's request broke the rules of a key or of the QP, which has failed",
     kReadTheCause},
    {"COMM_EST", "the first packet has reached a QP in RTR"},
    {"SQ_DRAINED", "a QP in SQD has finished the requests that it had begun"},
    {"PATH_MIG", "a QP has moved to its alternate path"},
    {"PATH_MIG_ERR", "a QP could not move to its alternate path"},
    {"DEVICE_FATAL", "the adapter has failed",
     "Destroy the objects, close the device and open it again."},
    {"PORT_ACTIVE", "a port has come up"},
    {"PORT_ERR", "a port has gone down",
     "QPs survive if it comes back before their retries run out."},
    {"LID_CHANGE", "the subnet manager has changed a port's local identifier"},
    {"PKEY_CHANGE", "a port's table of partition keys has changed"},
    {"SM_CHANGE", "a port has another subnet manager"},
    {"SRQ_ERR", "an SRQ has failed, and its QPs with it"},
    {"SRQ_LIMIT_REACHED", "an SRQ holds fewer receives than its limit",
     "Post more, and set the limit again."},
    {"QP_LAST_WQE_REACHED", "a failed QP will take no more receives from its SRQ",
     "Drain the CQ, and then destroy the QP."},
    {"CLIENT_REREGISTER", "the subnet manager asks for subscriptions to be renewed"},
    {"GID_CHANGE", "a port's addresses have changed", "Look the GID index up again."},
    {"WQ_FATAL", "a work queue has failed"},
};

constexpr NameGloss kCmEventGlosses[] = {
    {"ADDR_RESOLVED", "rdma_resolve_addr has found the device and the peer's address"},
    {"ADDR_ERROR", "rdma_resolve_addr has failed; the status is a negative errno", kCheckTheRoute},
    {"ROUTE_RESOLVED", "rdma_resolve_route has found the path"},
    {"ROUTE_ERROR", "rdma_resolve_route has failed; the status is a negative errno",
     kCheckTheRoute},
    {"CONNECT_REQUEST", "a client wants to connect, and the event has a new id for it"},
    {"CONNECT_RESPONSE", "the server has accepted, and the id has no QP of its own",
     "Ready the QP, and call rdma_establish."},
    {"CONNECT_ERROR", "the handshake has failed at this end",
     "The status is a negative errno, often from ibv_modify_qp."},
    {"UNREACHABLE", "the peer did not answer",
     "Check that it runs and collects its events, and that no firewall drops UDP port 4791."},
    {"REJECTED", "the peer or its host has refused; the status is the reject reason",
     "8 means no listener, and 28 that the program refused or could not accept."},
    {"ESTABLISHED", "the connection is ready. A server may get data before this"},
    {"DISCONNECTED", "either end has disconnected, or the peer has died"},
    {"DEVICE_REMOVAL", "the id's device is going away",
     "Destroy the id, and all else on the device."},
    {"MULTICAST_JOIN", "the id has joined a group"},
    {"MULTICAST_ERROR", "the id could not join a group, or has lost it"},
    {"ADDR_CHANGE", "the id's interface has another link address, as after a bond's failover"},
    {"TIMEWAIT_EXIT", "no packet of the old connection can still come, so its QP may be reused"},
};

/// A name may be several, with spaces between.
constexpr NameGloss kCommandGlosses[] = {
    {"QUERY_FW", "asks for the firmware's revision, when the device is first opened"},
    {"QUERY_DEV_LIM", "asks for the adapter's limits, when the device is first opened"},
    {"QUERY_FUNC", "asks for the adapter's functions, when the device is first opened"},
    {"QUERY_CC",
     "asks which congestion control is on offer, at the first open and for softhcadv_query_device"},
    {"INIT_HCA", "starts the adapter, when the device is first opened"},
    {"NOP", "does nothing, to prove at the first open that answers come back"},
    {"CONF_SPECIAL_QP",
     "sets aside the management QPs, among them rdma_cm's QP 1, at the first open, and releases "
     "them at the last close"},
    {"INIT_IB", "brings a port up, when the device is first opened"},
    {"CLOSE_IB", "takes a port down, at the last close"},
    {"CLOSE_HCA", "stops the adapter, at the last close"},
    {"OPEN_SESSION", "serves ibv_open_device"},
    {"CLOSE_SESSION", "serves ibv_close_device"},
    {"QUERY_QP_CC", "reads a QP's congestion control, for softhcadv.h"},
    {"ALLOC_PD DEALLOC_PD ALLOC_PARENT_DOMAIN", "makes or frees a protection domain"},
    {"ALLOC_TD DEALLOC_TD", "makes or frees a thread domain"},
    {"ALLOC_XRCD DEALLOC_XRCD", "opens or closes an XRC domain"},
    {"ALLOC_DM DEALLOC_DM", "takes or frees device memory"},
    {"ALLOC_MW DEALLOC_MW", "makes or frees a memory window"},
    {"SW2HW_MPT", "hands an entry of the memory protection table to the adapter, for ibv_reg_mr"},
    {"HW2SW_MPT", "takes an entry of the memory protection table back, for ibv_dereg_mr"},
    {"MODIFY_MPT", "serves ibv_rereg_mr"},
    {"ADVISE_MPT", "serves ibv_advise_mr"},
    {"CREATE_AH DESTROY_AH", "makes or frees an address handle"},
    {"SW2HW_CQ", "hands a CQ to the adapter, for ibv_create_cq"},
    {"HW2SW_CQ", "takes a CQ back, for ibv_destroy_cq"},
    {"RESIZE_CQ", "serves ibv_resize_cq"},
    {"SW2HW_SRQ", "hands an SRQ to the adapter, for ibv_create_srq"},
    {"HW2SW_SRQ", "takes an SRQ back, for ibv_destroy_srq"},
    {"QUERY_SRQ", "serves ibv_query_srq"},
    {"ARM_SRQ", "sets an SRQ's limit, for ibv_modify_srq"},
    {"CREATE_QP", "serves ibv_create_qp"},
    {"QUERY_QP", "serves ibv_query_qp"},
    {"DESTROY_QP", "serves ibv_destroy_qp"},
    {"WRITE_MGM", "changes a multicast group, for ibv_attach_mcast and ibv_detach_mcast"},
    {"RST2INIT INIT2INIT INIT2RTR RTR2RTS RTS2RTS RTS2SQD SQD2SQD SQD2RTS SQERR2RTS",
     "moves a QP from the state before the 2 to the one after it, for ibv_modify_qp"},
    {"2ERR 2RST", "moves a QP from any state to ERR or RESET, for ibv_modify_qp"},
};

void add_numbered(std::vector<Term>& terms, CodeKind kind, std::span<const NameGloss> glosses) {
  for (std::uint32_t number = 0; const NameGloss& gloss : glosses) {
    terms.push_back({kind, number++, gloss.name, gloss.meaning, gloss.advice});
  }
}

void add_causes(std::vector<Term>& terms) {
  for (const CatalogueEntry& entry : catalogue()) {
    terms.push_back({CodeKind::kCause, entry.number, std::string{entry.name},
                     std::string{entry.meaning}, std::string{entry.advice}});
  }
}

void add_completions(std::vector<Term>& terms) {
  for (const Gloss& gloss : kCompletionGlosses) {
    terms.push_back({CodeKind::kCompletion, gloss.number,
                     std::string{name_of(static_cast<ibv_wc_status>(gloss.number))}, gloss.meaning,
                     gloss.advice, gloss.name});
  }
  for (const Gloss& gloss : kMlx5Glosses) {
    const Term status = *std::ranges::find(terms, std::string_view{gloss.name}, &Term::name);
    terms.push_back({CodeKind::kMlx5, gloss.number, gloss.name,
                     fmt::format("{} ({}); {}", status.meaning, status.phrase, gloss.meaning),
                     status.advice});
  }
}

void add_errnos(std::vector<Term>& terms) {
  for (int number = 1; number <= EHWPOISON; ++number) {
    if (errno_name(number).empty()) continue;
    Term term{CodeKind::kErrno, static_cast<std::uint32_t>(number),
              std::string{errno_name(number)}};
    term.meaning = term.phrase = std::strerror(number);
    const auto* gloss = std::ranges::find(kErrnoGlosses, *term.number, &Gloss::number);
    if (gloss != std::end(kErrnoGlosses)) {
      term.meaning += std::string{": "} + gloss->meaning;
      term.advice = gloss->advice;
    }
    terms.push_back(term);
  }
}

std::vector<Term> make_glossary() {
  std::vector<Term> terms;
  add_causes(terms);
  add_completions(terms);
  for (const Gloss& gloss : kRejectionGlosses) {
    terms.push_back({CodeKind::kRejection, gloss.number, gloss.name, gloss.meaning, gloss.advice});
  }
  for (const adapter::FirmwareStatus& status : adapter::firmware_statuses()) {
    std::string meaning{status.meaning};
    if (status.error != 0) {
      meaning +=
          fmt::format("; the call fails with {} (-{})", errno_name(status.error), status.error);
    }
    terms.push_back({CodeKind::kFirmware, status.code, std::string{status.name}, meaning});
  }
  add_errnos(terms);
  add_numbered(terms, CodeKind::kEvent, kEventGlosses);
  add_numbered(terms, CodeKind::kCmEvent, kCmEventGlosses);
  for (const NameGloss& gloss : kCommandGlosses) {
    for (const std::string_view name : split(gloss.name, ' ')) {
      terms.push_back({CodeKind::kCommand, std::nullopt, std::string{name}, gloss.meaning,
                       fmt::format("Make it fail with --fault command={},timeout.", name)});
    }
  }
  return terms;
}

}  // namespace

const std::vector<Term>& glossary() {
  static const std::vector<Term> terms = make_glossary();
  return terms;
}

const Term* find_term(CodeKind kind, std::uint64_t number) {
  const auto found = std::ranges::find_if(
      glossary(), [&](const Term& term) { return term.kind == kind && term.number == number; });
  return found == glossary().end() ? nullptr : &*found;
}

KindNames names_of(CodeKind kind) {
  constexpr std::array<KindNames, 9> kNames{{{"cause", "softhca vendor_err", true},
                                             {"completion_status", "completion status", false},
                                             {"mlx5_vendor_err", "mlx5 vendor_err", true},
                                             {"cm_reject_reason", "CM reject reason", false},
                                             {"firmware_status", "firmware status", true},
                                             {"errno", "errno", false},
                                             {"async_event", "asynchronous event", false},
                                             {"cm_event", "rdma_cm event", false},
                                             {"firmware_command", "firmware command", false}}};
  return kNames[static_cast<std::size_t>(kind)];
}

std::string number_text(const Term& term) {
  if (!term.number) return {};
  return names_of(term.kind).is_hexadecimal ? fmt::format("{:#04x}", *term.number)
                                            : std::to_string(*term.number);
}

}  // namespace softhca::cli
