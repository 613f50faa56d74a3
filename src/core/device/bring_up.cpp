#include "core/device/bring_up.hpp"

namespace softhca::adapter {

Result<std::uint32_t> SystemState::run(const SystemCommand& command) {
  using Command = SystemCommand;
  const auto change = [&](bool is_allowed, auto& field, auto value) -> Result<std::uint32_t> {
    if (!is_allowed) {
      return refuse(ENXIO, refusal::FirmwareStatus{command.code.name, "BAD_SYS_STATE", 0x04});
    }
    field = value;
    return 0;
  };
  const bool is_port = command.modifier >= 1 && command.modifier <= ports_;
  const std::uint32_t port_bit = is_port ? 1U << command.modifier : 0;
  const bool claims = command.modifier != 0;

  switch (command.code.opcode) {
    case Command::kQueryFirmware.opcode: return kInterfaceRevision;
    case Command::kQueryLimits.opcode: return ports_;
    case Command::kQueryFunction.opcode: return 1;
    case Command::kQueryCongestion.opcode: return algorithms_;
    case Command::kInitialise.opcode: return change(!is_initialised_, is_initialised_, true);
    case Command::kNop.opcode: return change(is_initialised_, is_initialised_, true);
    case Command::kConfigureSpecialQp.opcode:
      return change(is_initialised_ && open_ports_ == 0 && has_special_qp_ != claims,
                    has_special_qp_, claims);
    case Command::kInitialisePort.opcode:
      return change(has_special_qp_ && (port_bit & ~open_ports_) != 0, open_ports_,
                    open_ports_ | port_bit);
    case Command::kClosePort.opcode:
      return change((port_bit & open_ports_) != 0, open_ports_, open_ports_ & ~port_bit);
    case Command::kClose.opcode:
      return change(is_initialised_ && !has_special_qp_, is_initialised_, false);
    default: return unsupported("that command");
  }
}

Result<> BringUp::up() {
  const Result<> result = run_steps();
  if (!result) down();
  return result;
}

Result<> BringUp::run_steps() {
  using Command = SystemCommand;
  const auto revision = issue_({Command::kQueryFirmware});
  SOFTHCA_TRY(revision);
  if (*revision != SystemState::kInterfaceRevision) {
    return unsupported("firmware with that revision of the command interface");
  }
  const auto ports = issue_({Command::kQueryLimits});
  SOFTHCA_TRY(ports);
  SOFTHCA_TRY(issue_({Command::kQueryFunction}));
  const auto algorithms = issue_({Command::kQueryCongestion});
  SOFTHCA_TRY(algorithms);
  if ((*algorithms & bit_of(algorithm_)) == 0) {
    return unsupported("that congestion control algorithm with this firmware");
  }
  SOFTHCA_TRY(step({Command::kInitialise}, {Command::kClose}));
  SOFTHCA_TRY(issue_({Command::kNop}));
  SOFTHCA_TRY(step({Command::kConfigureSpecialQp, kManagementQpn.value()},
                   {Command::kConfigureSpecialQp, 0}));
  for (std::uint32_t port = 1; port <= *ports; ++port) {
    SOFTHCA_TRY(step({Command::kInitialisePort, port}, {Command::kClosePort, port}));
  }
  return {};
}

Result<> BringUp::step(const SystemCommand& command, const SystemCommand& undo) {
  return issue_(command).map([&](std::uint32_t) { undo_.push_back(undo); });
}

void BringUp::down() {
  for (; !undo_.empty(); undo_.pop_back()) (void)issue_(undo_.back());
}

}  // namespace softhca::adapter
