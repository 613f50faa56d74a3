// The names of verbs constants as programmers type them, less the IBV_ prefix.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/verbs.hpp"

namespace softhca {

/// For example "LOCAL_WRITE | REMOTE_READ".
std::string access_names(std::uint64_t flags);
std::string attribute_names(std::uint64_t mask);

std::string_view name_of(ibv_qp_state state);
std::string_view name_of(ibv_qp_type type);
std::string_view opcode_name(std::uint32_t opcode);
std::string_view name_of(ibv_wc_status status);
std::string_view name_of(ibv_event_type type);

}  // namespace softhca
