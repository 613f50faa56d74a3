#include "rtrs/checks.hpp"

#include <bit>

#include "rtrs/text.hpp"

namespace softhca::rtrs {

Geometry checked_geometry(std::uint16_t queue_depth, std::uint32_t chunk_size) {
  if (!std::has_single_bit(chunk_size) || chunk_size < 2 * kServerHeaderSize) {
    throw Error{EINVAL, "the chunk size must be a power of two, and at least 8192"};
  }
  const Geometry geometry{queue_depth, chunk_size - kServerHeaderSize, kServerHeaderSize};
  if (!geometry.is_usable()) {
    throw Error{EINVAL, "with chunks of " + std::to_string(chunk_size) +
                            " bytes the queue depth must be from 1 to " +
                            std::to_string((1U << Immediate::offset_bits(1)) / chunk_size)};
  }
  return geometry;
}

void check_heartbeat(const Heartbeat& heartbeat) {
  if (heartbeat.interval < std::chrono::milliseconds{1}) {
    throw Error{EINVAL, "the heartbeat interval must be at least 1 ms"};
  }
  if (heartbeat.timeout < 2 * heartbeat.interval) {
    throw Error{EINVAL, "the heartbeat timeout (" + in_words(heartbeat.timeout) +
                            ") must be at least twice the heartbeat interval (" +
                            in_words(heartbeat.interval) + ")"};
  }
}

void check_session_name(std::string_view name) {
  if (!is_session_name(name)) {
    throw Error{EINVAL, "the session name " + printable(name) +
                            " must have 1 to 254 bytes, and no '/' or '.'"};
  }
}

}  // namespace softhca::rtrs
