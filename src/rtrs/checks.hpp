// Checks of options that need no device. Each throws an Error.
#pragma once

#include "rtrs/messages.hpp"

namespace softhca::rtrs {

/// The room in each of our server's chunks for a message and its header. Linux's client needs it.
inline constexpr std::uint32_t kServerHeaderSize = 4096;

Geometry checked_geometry(std::uint16_t queue_depth, std::uint32_t chunk_size);
void check_heartbeat(const Heartbeat& heartbeat);
void check_session_name(std::string_view name);

}  // namespace softhca::rtrs
