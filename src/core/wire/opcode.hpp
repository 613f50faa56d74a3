// What the first byte of a RoCEv2 packet says about the rest.
#pragma once

#include <array>
#include <cstdint>

namespace softhca::wire {

/// The top three bits of an opcode.
enum class Service : std::uint8_t {
  kRc = 0x00,   ///< Reliable connection.
  kUc = 0x20,   ///< Unreliable connection.
  kUd = 0x60,   ///< Unreliable datagram.
  kXrc = 0xa0,  ///< Extended reliable connection.
};

/// The low five bits of an opcode.
enum class Operation : std::uint8_t {
  kSendFirst = 0x00,
  kSendMiddle = 0x01,
  kSendLast = 0x02,
  kSendLastImmediate = 0x03,
  kSendOnly = 0x04,
  kSendOnlyImmediate = 0x05,
  kWriteFirst = 0x06,
  kWriteMiddle = 0x07,
  kWriteLast = 0x08,
  kWriteLastImmediate = 0x09,
  kWriteOnly = 0x0a,
  kWriteOnlyImmediate = 0x0b,
  kReadRequest = 0x0c,
  kReadResponseFirst = 0x0d,
  kReadResponseMiddle = 0x0e,
  kReadResponseLast = 0x0f,
  kReadResponseOnly = 0x10,
  kAcknowledge = 0x11,
  kAtomicAcknowledge = 0x12,
  kCompareSwap = 0x13,
  kFetchAdd = 0x14,
  kSendLastInvalidate = 0x16,
  kSendOnlyInvalidate = 0x17,
  kFlush = 0x1c,
  kAtomicWrite = 0x1d,
};

/// The kind of message that a packet is part of. Requests come before kReadResponse.
enum class Kind : std::uint8_t {
  kInvalid,
  kSend,
  kWrite,
  kRead,
  kAtomic,
  kFlush,
  kAtomicWrite,
  kReadResponse,
  kAcknowledge,
  kAtomicAcknowledge,
  kCnp,
  kExplanation,
};

/// What an opcode implies. The extension headers are in their order on the wire.
enum Trait : std::uint16_t {
  kXrcHeader = 1 << 0,
  kDatagramHeader = 1 << 1,
  kFlushHeader = 1 << 2,
  kRdmaHeader = 1 << 3,
  kAtomicHeader = 1 << 4,
  kAckHeader = 1 << 5,
  kAtomicAckHeader = 1 << 6,
  kImmediateHeader = 1 << 7,
  kInvalidateHeader = 1 << 8,
  kFirst = 1 << 9,
  kLast = 1 << 10,
  kOnly = kFirst | kLast,
};

inline constexpr std::size_t kBaseHeaderSize = 12;
inline constexpr std::size_t kMaxHeaderSize = 44;

// How much of a wire::Header an opcode uses.
inline constexpr std::uint8_t kBaseDescriptorSize = 24;
inline constexpr std::uint8_t kRdmaDescriptorSize = 40;
inline constexpr std::uint8_t kAtomicDescriptorSize = 56;

namespace detail {

struct alignas(8) Layout {
  Kind kind = Kind::kInvalid;
  std::uint8_t header_size = 0;
  std::uint16_t traits = 0;
  std::uint8_t descriptor_size = 0;
};

constexpr Layout make_layout(Kind kind, unsigned traits) {
  constexpr std::array<std::uint8_t, 9> kExtensionSizes{4, 8, 4, 16, 28, 4, 8, 4, 4};
  std::size_t size = kBaseHeaderSize;
  for (std::size_t bit = 0; bit < kExtensionSizes.size(); ++bit) {
    if ((traits >> bit & 1) != 0) size += kExtensionSizes[bit];
  }
  std::uint8_t descriptor_size =
      (traits & kRdmaHeader) != 0 ? kRdmaDescriptorSize : kBaseDescriptorSize;
  if ((traits & (kAtomicHeader | kAtomicAckHeader)) != 0) descriptor_size = kAtomicDescriptorSize;
  return {kind, static_cast<std::uint8_t>(size), static_cast<std::uint16_t>(traits),
          descriptor_size};
}

constexpr Layout reliable_layout(Operation operation) {
  using enum Operation;
  constexpr unsigned kWhole = kOnly | kRdmaHeader;
  switch (operation) {
    case kSendFirst: return make_layout(Kind::kSend, kFirst);
    case kSendMiddle: return make_layout(Kind::kSend, 0);
    case kSendLast: return make_layout(Kind::kSend, kLast);
    case kSendLastImmediate: return make_layout(Kind::kSend, kLast | kImmediateHeader);
    case kSendLastInvalidate: return make_layout(Kind::kSend, kLast | kInvalidateHeader);
    case kSendOnly: return make_layout(Kind::kSend, kOnly);
    case kSendOnlyImmediate: return make_layout(Kind::kSend, kOnly | kImmediateHeader);
    case kSendOnlyInvalidate: return make_layout(Kind::kSend, kOnly | kInvalidateHeader);
    case kWriteFirst: return make_layout(Kind::kWrite, kFirst | kRdmaHeader);
    case kWriteMiddle: return make_layout(Kind::kWrite, 0);
    case kWriteLast: return make_layout(Kind::kWrite, kLast);
    case kWriteLastImmediate: return make_layout(Kind::kWrite, kLast | kImmediateHeader);
    case kWriteOnly: return make_layout(Kind::kWrite, kWhole);
    case kWriteOnlyImmediate: return make_layout(Kind::kWrite, kWhole | kImmediateHeader);
    case kReadRequest: return make_layout(Kind::kRead, kWhole);
    case kCompareSwap:
    case kFetchAdd: return make_layout(Kind::kAtomic, kOnly | kAtomicHeader);
    case kFlush: return make_layout(Kind::kFlush, kWhole | kFlushHeader);
    case kAtomicWrite: return make_layout(Kind::kAtomicWrite, kWhole);
    case kReadResponseFirst: return make_layout(Kind::kReadResponse, kFirst | kAckHeader);
    case kReadResponseMiddle: return make_layout(Kind::kReadResponse, 0);
    case kReadResponseLast: return make_layout(Kind::kReadResponse, kLast | kAckHeader);
    case kReadResponseOnly: return make_layout(Kind::kReadResponse, kOnly | kAckHeader);
    case kAcknowledge: return make_layout(Kind::kAcknowledge, kOnly | kAckHeader);
    case kAtomicAcknowledge:
      return make_layout(Kind::kAtomicAcknowledge, kOnly | kAckHeader | kAtomicAckHeader);
  }
  return {};
}

inline constexpr std::uint8_t kCnpByte = 0x81;
inline constexpr std::uint8_t kExplanationByte = 0xe0;

inline constexpr std::array<Layout, 256> kLayouts = [] {
  std::array<Layout, 256> table{};
  for (unsigned low = 0; low < 32; ++low) {
    const auto operation = static_cast<Operation>(low);
    const Layout layout = reliable_layout(operation);
    if (layout.kind == Kind::kInvalid) continue;
    const auto row = [&](Service service) -> Layout& {
      return table[static_cast<unsigned>(service) | low];
    };
    const bool is_request = layout.kind < Kind::kReadResponse;
    row(Service::kRc) = layout;
    row(Service::kXrc) = is_request ? make_layout(layout.kind, layout.traits | kXrcHeader) : layout;
    if (operation <= Operation::kWriteOnlyImmediate) row(Service::kUc) = layout;
    if (operation == Operation::kSendOnly || operation == Operation::kSendOnlyImmediate) {
      row(Service::kUd) = make_layout(layout.kind, layout.traits | kDatagramHeader);
    }
  }
  table[kCnpByte] = make_layout(Kind::kCnp, kOnly);
  table[kExplanationByte] = make_layout(Kind::kExplanation, kOnly);
  return table;
}();

}  // namespace detail

class Opcode {
 public:
  constexpr Opcode() = default;
  constexpr explicit Opcode(std::uint8_t value) : value_{value} {}
  constexpr Opcode(Service service, Operation operation)
      : value_(static_cast<std::uint8_t>(service) | static_cast<std::uint8_t>(operation)) {}

  constexpr std::uint8_t value() const { return value_; }
  constexpr Service service() const { return static_cast<Service>(value_ & 0xe0); }
  constexpr Operation operation() const { return static_cast<Operation>(value_ & 0x1f); }
  constexpr Kind kind() const { return detail::kLayouts[value_].kind; }
  constexpr bool is_request() const { return kind() < Kind::kReadResponse; }
  /// Whether it has any of `traits`.
  constexpr bool has(unsigned traits) const {
    return (detail::kLayouts[value_].traits & traits) != 0;
  }
  /// The base header and all extension headers.
  constexpr std::size_t header_size() const { return detail::kLayouts[value_].header_size; }
  /// The bytes of a wire::Header that hold the fields which count. 0 if the opcode is invalid.
  constexpr std::size_t descriptor_size() const { return detail::kLayouts[value_].descriptor_size; }

  constexpr bool operator==(const Opcode&) const = default;

 private:
  std::uint8_t value_ = 0;
};

// The commonest requests.
inline constexpr Opcode kRcSend{Service::kRc, Operation::kSendOnly};
inline constexpr Opcode kRcWrite{Service::kRc, Operation::kWriteOnly};
inline constexpr Opcode kRcFetchAdd{Service::kRc, Operation::kFetchAdd};
inline constexpr Opcode kRcCompareSwap{Service::kRc, Operation::kCompareSwap};

inline constexpr Opcode kCnp{detail::kCnpByte};

/// Carries the cause of the negative acknowledgement that follows it. The opcode is in the range
/// reserved for vendors, so other RoCE peers drop the packet.
inline constexpr Opcode kExplanation{detail::kExplanationByte};

}  // namespace softhca::wire
