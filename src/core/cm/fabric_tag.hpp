// How a request names its sender's fabric, so that no listener of another fabric takes it.
//
// A transaction ID means nothing to its receiver, which only repeats it. The top byte of a
// request's is a mark, and a hash of the fabric's name follows. Linux leaves that byte zero, so its
// requests belong to no fabric, and any may take them.
#pragma once

#include <optional>

#include "core/cm/packet.hpp"

namespace softhca::cm {

enum class FabricTag : std::uint32_t {};

inline constexpr int kFabricTagBits = 24;

std::uint64_t transaction_of_request(CommId id, FabricTag fabric);

/// The refusal of a REQ or SIDR_REQ that names another fabric than `ours`. Empty for any other.
std::optional<Packet> refusal_of_other_fabric(const Packet& request, FabricTag ours);

/// Whether a REJ or a SIDR_REP is such a refusal.
bool is_from_other_fabric(const wire::Rej& rej);
bool is_from_other_fabric(const wire::SidrRep& reply);

}  // namespace softhca::cm
