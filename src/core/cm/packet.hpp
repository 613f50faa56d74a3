// CM messages in transit, and the process and the fabric that each one is for.
#pragma once

#include <optional>

#include "core/base/gid.hpp"
#include "core/wire/cm_ip_header.hpp"
#include "core/wire/mad.hpp"

namespace softhca::cm {

using wire::CommId;

struct Packet {
  Gid source;
  Gid destination;
  wire::CmMessage message;

  Packet answer(const wire::CmBody& body) const {
    return {destination, source, {message.transaction, body}};
  }
};

/// The number that tells the processes of a host apart. It is the low bits of every communication
/// identifier that a process makes, so any process can pass a message on to its owner. (The high
/// bits would do too, but there Linux counts, and one peer would look like many.)
enum class Owner : std::uint16_t {};

inline constexpr unsigned kOwnerBits = 10;

constexpr Owner owner_of(CommId id) {
  return static_cast<Owner>(static_cast<std::uint32_t>(id) % (1U << kOwnerBits));
}

/// The port that a REQ or SIDR_REQ dials. Empty for other messages and unknown port spaces.
std::optional<wire::CmService> service_of(const wire::CmBody& body);

/// See Prober.
bool is_probe(const wire::CmBody& body);

/// Whether this is the REJ of a side that gave up before it had learnt the receiver's identifier.
/// Nothing in it says which process it is for.
bool is_anonymous_cancellation(const wire::CmBody& body);

/// The answer to `packet` of a host on which no process knows its connection or its port.
std::optional<Packet> answer_of_nobody(const Packet& packet);

/// How a request names its sender's fabric, so that no listener of another fabric takes it.
///
/// A transaction ID means nothing to its receiver, which only repeats it. The top byte of a
/// request's is a mark, and a hash of the fabric's name follows. Linux leaves that byte zero, so
/// its requests belong to no fabric, and any may take them.
enum class FabricTag : std::uint32_t {};

inline constexpr int kFabricTagBits = 24;

std::uint64_t transaction_of_request(CommId id, FabricTag fabric);

/// The refusal of a REQ or SIDR_REQ that names another fabric than `ours`. Empty for any other.
std::optional<Packet> refusal_of_other_fabric(const Packet& request, FabricTag ours);

/// Whether a REJ or a SIDR_REP is such a refusal.
bool is_from_other_fabric(const wire::Rej& rej);
bool is_from_other_fabric(const wire::SidrRep& reply);

}  // namespace softhca::cm
