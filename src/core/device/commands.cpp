#include "core/device/commands.hpp"

#include "core/device/command_catalogue.hpp"

namespace softhca::adapter {

CommandStatus status_of(const Refusal& refusal) {
  using enum CommandStatus;
  if (const auto* status = std::get_if<refusal::FirmwareStatus>(&refusal.reason)) {
    return CommandStatus{status->code};
  }
  if (std::holds_alternative<refusal::StaleHandle>(refusal.reason)) return kBadResource;
  if (std::holds_alternative<refusal::BadTransition>(refusal.reason)) return kBadQpState;
  switch (refusal.error) {
    case EINVAL: return kBadParameter;
    case EOPNOTSUPP: return kBadOperation;
    case EBUSY: return kResourceBusy;
    case ENOMEM: return kExceedsLimit;
    case EFAULT: return kBadSegment;
    default: return kInternalError;
  }
}

std::string_view name_of(CommandStatus status) {
  return find_firmware_status(static_cast<std::uint8_t>(status))->name;
}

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

}  // namespace softhca::adapter
