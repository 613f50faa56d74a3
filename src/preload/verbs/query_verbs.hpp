// What the device and its port say about themselves.
#pragma once

#include "core/base/verbs.hpp"

namespace softhca::preload {

/// In the codes of ibv_port_attr: 4 shards of 25 Gb/s. Nothing limits the device to that.
inline constexpr std::uint8_t kPortWidth = 2;
inline constexpr std::uint8_t kPortSpeed = 32;

void install_query_verbs(verbs_context& context);

}  // namespace softhca::preload
