// The part of the glossary that is looked up by name: events and firmware commands.
#include <span>

#include <fmt/format.h>

#include "cli/explain/glossary.hpp"
#include "core/base/text.hpp"

namespace softhca::cli {
namespace {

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

}  // namespace

std::vector<Term> events_and_commands() {
  std::vector<Term> terms;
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

}  // namespace softhca::cli
