// Every firmware command and status by name, for fault rules and `softhca explain`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/errors/refusal.hpp"

namespace softhca::adapter {

struct FirmwareStatus {
  std::uint8_t code;
  std::string_view name;
  /// What the program gets.
  int error;
  std::string_view meaning;
};

/// In order of code, as mthca adapters have them.
std::span<const FirmwareStatus> firmware_statuses();
/// How a command has ended. `refusal` is null if it succeeded.
const FirmwareStatus& status_of(const Refusal* refusal);

std::span<const std::string_view> command_names();
/// The command that a verb such as "ibv_reg_mr" or "reg_mr" gives, if its name does not show that.
std::optional<std::string_view> command_of_verb(std::string_view verb);

/// Whether a context may still give the command after the device has failed. Those that only look
/// or let go must work, or a program could not clean up.
bool outlives_device(std::string_view command);

}  // namespace softhca::adapter
