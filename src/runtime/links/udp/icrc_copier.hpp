#pragma once

#include "core/memory/copier.hpp"
#include "core/memory/crc_copy.hpp"
#include "core/memory/guarded_copy.hpp"
#include "core/wire/icrc.hpp"

namespace softhca::runtime {

/// Sums a datagram's payload as it is copied in, which spares the ICRC a second pass. Whatever
/// arrives in another way or out of order is summed at the end.
class IcrcCopier final : public transport::Copier {
 public:
  /// `datagram` has its headers, which end at `payload`. It and `envelope` must last until
  /// finish().
  void begin(const wire::Envelope& envelope, std::uint16_t ipv4_id, MutableBytes datagram,
             const std::uint8_t* payload) {
    envelope_ = &envelope;
    ipv4_id_ = ipv4_id;
    datagram_ = datagram;
    summed_ = payload - datagram.data();
    has_begun_ = false;
  }

  bool copy(MutableBytes into, const std::uint8_t* from) override {
    constexpr std::size_t kWorthOnePass = 256;
    if (into.size() < kWorthOnePass || into.data() != datagram_.data() + summed_)
      return guarded_copy(into.data(), from, into.size());
    if (!has_begun_) crc_ = wire::begin_icrc(*envelope_, ipv4_id_, datagram_, summed_);
    has_begun_ = true;
    if (!guarded_copy_with_crc(into, from, crc_)) return false;
    summed_ += into.size();
    return true;
  }

  /// Writes the ICRC.
  void finish() const {
    if (has_begun_) return wire::finish_icrc(crc_, datagram_.subspan(summed_));
    wire::write_icrc(*envelope_, ipv4_id_, datagram_);
  }

 private:
  const wire::Envelope* envelope_ = nullptr;
  MutableBytes datagram_;
  /// `crc_` covers so many bytes, once it has been begun.
  std::size_t summed_ = 0;
  std::uint32_t crc_ = 0;
  std::uint16_t ipv4_id_ = 0;
  bool has_begun_ = false;
};

}  // namespace softhca::runtime
