// The commands that librdmacm writes to /dev/infiniband/rdma_cm.
#pragma once

#include "core/cm/manager.hpp"

namespace softhca::preload {

/// What a command works on.
struct CommandContext {
  cm::Manager& manager;
  /// The channel whose descriptor was written to.
  cm::Channel& channel;
  Instant now;
  /// librdmacm's index for the device at that place in the profile.
  std::uint32_t (*index_of_device)(std::uint32_t device);
  /// The channel behind another descriptor, or null.
  cm::Channel* (*find_channel)(int descriptor);
  /// Whether the quirk for libfabric applies.
  bool (*hides_loopback_device)() = [] { return false; };
};

/// Never blocks: with no event waiting, the command to get one fails with EAGAIN.
Result<> run_command(const CommandContext& context, Bytes command);

bool asks_for_event(Bytes command);
/// The librdmacm function that writes `command`.
std::string_view caller_of(Bytes command);

}  // namespace softhca::preload
