#pragma once

#include <cstdint>
#include <string>

namespace softhca::runtime {

/// Who has a UDP port, as far as /proc tells: for example `fabric "default" of user 1000`.
std::string describe_port_holder(std::uint16_t port);

}  // namespace softhca::runtime
