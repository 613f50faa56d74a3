#include "core/device/qp_numbers.hpp"

namespace softhca::adapter {

constexpr std::uint32_t kPerBlock = 1 << kShardShift;

std::optional<Qpn> QpNumbers::next(ShardIndex shard) const {
  if (const std::uint32_t issued = issued_[shard]; issued / kPerBlock < blocks_.size()) {
    return Qpn{first_qpn(blocks_[issued / kPerBlock], shard).value() + issued % kPerBlock};
  }
  return freed_[shard].empty() ? std::nullopt : std::optional{freed_[shard].front()};
}

void QpNumbers::take(Qpn qp) {
  const ShardIndex shard = shard_of(qp);
  ++loads_[shard];
  if (issued_[shard] / kPerBlock == blocks_.size()) return freed_[shard].pop_front();
  ++issued_[shard];
}

void QpNumbers::give_back(Qpn qp) {
  --loads_[shard_of(qp)];
  freed_[shard_of(qp)].push_back(qp);
}

}  // namespace softhca::adapter
