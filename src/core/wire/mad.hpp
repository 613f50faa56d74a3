// Management datagrams (MADs): the 256 bytes that carry a CM message from QP 1 to QP 1.
#pragma once

#include <optional>
#include <string_view>

#include "core/base/bytes.hpp"
#include "core/wire/cm_messages.hpp"

namespace softhca::wire {

inline constexpr std::uint32_t kManagementQkey = 0x80010000;

using Mad = Octets<256>;

Mad encode_mad(const CmMessage& message);

/// Empty for anything but a CM message that has a use on RoCE, which has no alternate paths.
std::optional<CmMessage> decode_mad(Bytes mad);

/// The message's name in the specification, such as "REQ".
std::string_view name_of(const CmBody& body);

/// The sender's identifier, or kNone if the message has no such field.
CommId local_id_of(const CmBody& body);

/// The receiver's identifier, or kNone if the sender does not know it.
CommId remote_id_of(const CmBody& body);

}  // namespace softhca::wire
