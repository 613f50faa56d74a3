#include "core/device/commands.hpp"

namespace softhca::adapter {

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
