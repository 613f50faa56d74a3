#include "core/device/command_catalogue.hpp"

#include <algorithm>
#include <array>

#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "core/device/commands.hpp"

namespace softhca::adapter {
namespace {

constexpr FirmwareStatus kFirmwareStatuses[] = {
    {0x00, "OK", 0, "the command succeeded"},
    {0x01, "INTERNAL_ERR", EIO, "the firmware met an error of its own"},
    {0x02, "BAD_OP", EPERM, "the firmware does not have that command"},
    {0x03, "BAD_PARAM", EINVAL, "a parameter is out of range"},
    {0x04, "BAD_SYS_STATE", ENXIO, "the adapter is not in a state that allows the command"},
    {0x05, "BAD_RESOURCE", EBADF, "the object is reserved or was never allocated"},
    {0x06, "RESOURCE_BUSY", EBUSY, "the object is in use"},
    {0x07, "DDR_MEM_ERR", ENOMEM, "the adapter's own memory has failed"},
    {0x08, "EXCEED_LIM", ENOMEM, "the request exceeds a limit of the device"},
    {0x09, "BAD_RES_STATE", EBADF, "the object is in another state or has another owner"},
    {0x0a, "BAD_INDEX", EBADF, "an index is out of range"},
    {0x0b, "BAD_NVMEM", EFAULT, "the firmware image is corrupt"},
    {0x10, "BAD_QPEE_STATE", EINVAL, "the QP is not in the state that the command assumes"},
    {0x20, "BAD_SEG_PARAM", EFAULT, "the address or length of a memory segment is bad"},
    {0x21, "REG_BOUND", EBUSY, "windows are still bound to the region"},
    {0x22, "LAM_NOT_PRE", EAGAIN, "the adapter has no memory of its own"},
    {0x30, "BAD_PKT", EBADMSG, "a management datagram is malformed"},
    {0x40, "BAD_SIZE", ENOMEM, "the CQ holds more entries than its new size"},
};

// clang-format off
constexpr std::string_view kCommandNames[] = {
    "QUERY_FW", "QUERY_DEV_LIM", "QUERY_FUNC", "INIT_HCA", "NOP", "CONF_SPECIAL_QP", "INIT_IB",
    "CLOSE_IB", "CLOSE_HCA", "OPEN_SESSION", "CLOSE_SESSION",
    "QUERY_CC", "QUERY_QP_CC",
    "ALLOC_PD", "DEALLOC_PD", "SW2HW_MPT", "HW2SW_MPT", "CREATE_AH", "DESTROY_AH",
    "ALLOC_TD", "DEALLOC_TD", "ALLOC_PARENT_DOMAIN", "ALLOC_XRCD", "DEALLOC_XRCD",
    "ALLOC_DM", "DEALLOC_DM", "MODIFY_MPT", "ADVISE_MPT", "ALLOC_MW", "DEALLOC_MW",
    "SW2HW_CQ", "RESIZE_CQ", "HW2SW_CQ", "SW2HW_SRQ", "QUERY_SRQ", "ARM_SRQ", "HW2SW_SRQ",
    "CREATE_QP", "QUERY_QP", "DESTROY_QP", "WRITE_MGM",
    "RST2INIT", "INIT2INIT", "INIT2RTR", "RTR2RTS", "RTS2RTS", "RTS2SQD", "SQD2SQD", "SQD2RTS",
    "SQERR2RTS", "2ERR", "2RST",
};

constexpr std::pair<std::string_view, std::string_view> kCommandsOfVerbs[] = {
    {"open_device", "OPEN_SESSION"}, {"close_device", "CLOSE_SESSION"},
    {"reg_mr", "SW2HW_MPT"},         {"dereg_mr", "HW2SW_MPT"},
    {"rereg_mr", "MODIFY_MPT"},      {"advise_mr", "ADVISE_MPT"},
    {"create_cq", "SW2HW_CQ"},       {"destroy_cq", "HW2SW_CQ"},
    {"create_srq", "SW2HW_SRQ"},     {"destroy_srq", "HW2SW_SRQ"},
    {"modify_srq", "ARM_SRQ"},       {"modify_qp", "INIT2RTR"},
    {"open_xrcd", "ALLOC_XRCD"},     {"close_xrcd", "DEALLOC_XRCD"},
    {"attach_mcast", "WRITE_MGM"},   {"detach_mcast", "WRITE_MGM"},
    {"free_dm", "DEALLOC_DM"},
};
// clang-format on

std::string_view status_name_of(const Refusal& refusal) {
  if (const auto* given = std::get_if<refusal::FirmwareStatus>(&refusal.reason)) return given->name;
  if (std::holds_alternative<refusal::StaleHandle>(refusal.reason)) return "BAD_RESOURCE";
  if (std::holds_alternative<refusal::BadTransition>(refusal.reason)) return "BAD_QPEE_STATE";
  switch (refusal.error) {
    case EINVAL: return "BAD_PARAM";
    case EOPNOTSUPP: return "BAD_OP";
    case EBUSY: return "RESOURCE_BUSY";
    case ENOMEM: return "EXCEED_LIM";
    case EFAULT: return "BAD_SEG_PARAM";
    default: return "INTERNAL_ERR";
  }
}

}  // namespace

std::span<const FirmwareStatus> firmware_statuses() { return kFirmwareStatuses; }

const FirmwareStatus& status_of(const Refusal* refusal) {
  const std::string_view name = refusal != nullptr ? status_name_of(*refusal) : "OK";
  return *std::ranges::find(kFirmwareStatuses, name, &FirmwareStatus::name);
}

std::span<const std::string_view> command_names() { return kCommandNames; }

CommandCode command::code_of(const ModifyQp& command) {
  const ibv_qp_state from = command.believed_state;
  switch ((command.mask & IBV_QP_STATE) != 0 ? command.attributes.qp_state : from) {
    case IBV_QPS_RESET: return {0x21, "2RST"};
    case IBV_QPS_INIT:
      return from == IBV_QPS_INIT ? CommandCode{0x2d, "INIT2INIT"} : CommandCode{0x19, "RST2INIT"};
    case IBV_QPS_RTR: return {0x1a, "INIT2RTR"};
    case IBV_QPS_RTS:
      if (from == IBV_QPS_SQD) return {0x20, "SQD2RTS"};
      if (from == IBV_QPS_SQE) return {0x1d, "SQERR2RTS"};
      return from == IBV_QPS_RTS ? CommandCode{0x1c, "RTS2RTS"} : CommandCode{0x1b, "RTR2RTS"};
    case IBV_QPS_SQD:
      return from == IBV_QPS_SQD ? CommandCode{0x38, "SQD2SQD"} : CommandCode{0x1f, "RTS2SQD"};
    default: return {0x1e, "2ERR"};
  }
}

std::optional<std::string_view> command_of_verb(std::string_view verb) {
  remove_prefix_ignoring_case(verb, "ibv_");
  for (const auto& [known, name] : kCommandsOfVerbs) {
    if (equal_ignoring_case(verb, known)) return name;
  }
  return std::nullopt;
}

bool outlives_device(std::string_view command) {
  // WRITE_MGM is among them because a QP must leave its groups before it can be destroyed.
  constexpr std::array kPrefixes{"QUERY_", "CLOSE_", "DEALLOC_", "DESTROY_",
                                 "HW2SW_", "2ERR",   "2RST",     "WRITE_MGM"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return command.starts_with(prefix); });
}

}  // namespace softhca::adapter
