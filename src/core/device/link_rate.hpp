#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace softhca::adapter {

/// A speed that a port can report. Nothing limits the device to it.
struct LinkRate {
  std::uint32_t gigabits;
  /// The lanes and their generation, as sysfs names them.
  std::string_view lanes;
  // In the codes of ibv_port_attr.
  std::uint8_t width;
  std::uint32_t speed;

  friend bool operator==(const LinkRate&, const LinkRate&) = default;
};

inline constexpr LinkRate kDefaultLinkRate{100, "4X EDR", 2, 32};

inline constexpr std::array<LinkRate, 10> kLinkRates{{{10, "1X QDR", 1, 4},
                                                      {20, "4X DDR", 2, 2},
                                                      {25, "1X EDR", 1, 32},
                                                      {40, "4X QDR", 2, 4},
                                                      {50, "1X HDR", 1, 64},
                                                      {56, "4X FDR", 2, 16},
                                                      kDefaultLinkRate,
                                                      {200, "4X HDR", 2, 64},
                                                      {400, "4X NDR", 2, 128},
                                                      {800, "4X XDR", 2, 256}}};

}  // namespace softhca::adapter
