// The verbs types, with the constants that rdma-core added after the headers of Debian 12.
// Programs built against newer headers pass these to us.
#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>

namespace softhca {

inline constexpr auto kWrFlush = static_cast<ibv_wr_opcode>(14);
inline constexpr auto kWcFlush = static_cast<ibv_wc_opcode>(8);
inline constexpr std::uint32_t kAccessFlushGlobal = 1 << 8;
inline constexpr std::uint32_t kAccessFlushPersistent = 1 << 9;

constexpr std::uint32_t mtu_bytes(ibv_mtu code) { return 128U << code; }
constexpr ibv_mtu mtu_code(std::uint32_t bytes) {
  return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

}  // namespace softhca
