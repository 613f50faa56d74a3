// The payload of the packet that tells a requester why it is about to get a fatal NAK: the cause's
// number and its facts, all big-endian.
#pragma once

#include <optional>

#include "core/base/bytes.hpp"
#include "core/errors/cause.hpp"

namespace softhca::transport {

inline constexpr std::uint32_t kExplanationSize = 4 + sizeof(Cause::Words);

void write_explanation(const Cause& cause, std::uint8_t* payload);

/// Nothing if the payload is short, or the cause is not in our catalogue.
std::optional<Cause> parse_explanation(Bytes payload);

}  // namespace softhca::transport
