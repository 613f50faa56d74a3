// Bringing an adapter up and down: the driver's side and the firmware's.
#pragma once

#include <functional>
#include <vector>

#include "core/device/commands.hpp"
#include "core/device/profile.hpp"

namespace softhca::adapter {

/// A command for the adapter as a whole.
struct SystemCommand {
  static constexpr CommandCode kQueryFirmware{0x04, "QUERY_FW"};
  static constexpr CommandCode kQueryLimits{0x03, "QUERY_DEV_LIM"};
  /// As hns adapters number it.
  static constexpr CommandCode kQueryFunction{0x8407, "QUERY_FUNC"};
  static constexpr CommandCode kQueryCongestion = command::QueryCongestion::kCode;
  static constexpr CommandCode kInitialise{0x07, "INIT_HCA"};
  static constexpr CommandCode kClose{0x08, "CLOSE_HCA"};
  static constexpr CommandCode kNop{0x31, "NOP"};
  static constexpr CommandCode kConfigureSpecialQp{0x23, "CONF_SPECIAL_QP"};
  static constexpr CommandCode kInitialisePort{0x09, "INIT_IB"};
  static constexpr CommandCode kClosePort{0x0a, "CLOSE_IB"};

  CommandCode code;
  /// A port's number, or the special QP's, where 0 releases it.
  std::uint32_t modifier = 0;
};

/// The firmware's side. It refuses a command that comes out of order.
class SystemState {
 public:
  static constexpr std::uint32_t kInterfaceRevision = 1;

  SystemState(std::uint32_t ports, std::uint32_t algorithms)
      : ports_{ports}, algorithms_{algorithms} {}

  /// The queries give the revision of the command interface, the number of ports, the number of
  /// functions, and a bit for each congestion algorithm.
  Result<std::uint32_t> run(const SystemCommand& command);

  bool is_off() const { return !is_initialised_; }
  void reset() { *this = SystemState{ports_, algorithms_}; }

 private:
  std::uint32_t ports_;
  std::uint32_t algorithms_;
  bool is_initialised_ = false;
  bool has_special_qp_ = false;
  /// A bit for each.
  std::uint32_t open_ports_ = 0;
};

/// The driver's side.
class BringUp {
 public:
  using Issue = std::function<Result<std::uint32_t>(const SystemCommand&)>;

  /// `algorithm` is the congestion control that QPs will get, which the firmware must offer.
  BringUp(Algorithm algorithm, Issue issue) : algorithm_{algorithm}, issue_{std::move(issue)} {}

  /// On failure, undoes in reverse what had been done.
  Result<> up();
  /// Goes on after a command that fails, which leaves the adapter in need of a reset.
  void down();
  /// After a reset there is nothing to undo.
  void forget() { undo_.clear(); }

 private:
  Result<> run_steps();
  Result<> step(const SystemCommand& command, const SystemCommand& undo);

  Algorithm algorithm_;
  Issue issue_;
  std::vector<SystemCommand> undo_;
};

}  // namespace softhca::adapter
