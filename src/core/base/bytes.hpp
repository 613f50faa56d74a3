// Byte spans, and big-endian fields at any alignment.
#pragma once

#include <endian.h>

#include <cstdint>
#include <cstring>
#include <span>

namespace softhca {

using Bytes = std::span<const std::uint8_t>;
using MutableBytes = std::span<std::uint8_t>;

template <typename T>
T load_unaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store_unaligned(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

inline std::uint16_t load_be16(const void* from) {
  return be16toh(load_unaligned<std::uint16_t>(from));
}
inline std::uint32_t load_be32(const void* from) {
  return be32toh(load_unaligned<std::uint32_t>(from));
}
inline std::uint64_t load_be64(const void* from) {
  return be64toh(load_unaligned<std::uint64_t>(from));
}

inline void store_be16(void* to, std::uint16_t value) { store_unaligned(to, htobe16(value)); }
inline void store_be32(void* to, std::uint32_t value) { store_unaligned(to, htobe32(value)); }
inline void store_be64(void* to, std::uint64_t value) { store_unaligned(to, htobe64(value)); }

/// The bytes of an object, for sending it to a process of the same build.
template <typename T>
Bytes bytes_of(const T& object) {
  return {reinterpret_cast<const std::uint8_t*>(&object), sizeof object};
}

}  // namespace softhca
