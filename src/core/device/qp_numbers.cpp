#include "core/device/qp_numbers.hpp"

namespace softhca::adapter {

std::optional<Qpn> QpNumbers::take(ShardIndex shard) {
  constexpr std::uint32_t kPerBlock = 1 << kShardShift;
  if (std::uint32_t& issued = issued_[shard]; issued / kPerBlock < blocks_.size()) {
    const Qpn qp{first_qpn(blocks_[issued / kPerBlock], shard).value() + issued % kPerBlock};
    ++issued;
    return qp;
  }
  if (freed_[shard].empty()) return std::nullopt;
  const Qpn qp = freed_[shard].front();
  freed_[shard].pop_front();
  return qp;
}

}  // namespace softhca::adapter
