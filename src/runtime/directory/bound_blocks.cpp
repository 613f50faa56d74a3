#include "runtime/directory/bound_blocks.hpp"

namespace softhca::runtime {
namespace {

/// An index of 31 bits, and a bit that stays clear so that the kernel merges no two entries.
constexpr std::int64_t kEntriesOfABlock = std::int64_t{1} << 32;

}  // namespace

const LockTable* BoundBlocks::opened(std::optional<LockTable>& table) const {
  if (table) return &*table;
  auto made = LockTable::open(name_);
  return made ? &table.emplace(std::move(*made)) : nullptr;
}

void BoundBlocks::bind(adapter::Block block, std::uint32_t interface) {
  const std::scoped_lock lock{mutex_};
  if (const LockTable* table = opened(holding_)) {
    table->hold(block * kEntriesOfABlock + 2 * std::int64_t{interface});
  }
}

std::vector<std::uint32_t> BoundBlocks::interfaces_of(adapter::Block block) {
  const std::scoped_lock lock{mutex_};
  const LockTable* table = opened(looking_);
  if (table == nullptr) return {};
  std::vector<std::uint32_t> interfaces;
  for (const std::int64_t entry : table->find_all({block * kEntriesOfABlock, kEntriesOfABlock})) {
    interfaces.push_back(entry % kEntriesOfABlock / 2);
  }
  return interfaces;
}

}  // namespace softhca::runtime
