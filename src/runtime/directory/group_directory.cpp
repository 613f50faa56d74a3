#include "runtime/directory/group_directory.hpp"

#include <thread>

namespace softhca::runtime {
namespace {

/// A block, a shard, and a bit that stays clear so that the kernel merges no two entries.
constexpr int kShardBits = 24 - adapter::kShardShift + 1;
constexpr int kGroupBits = LockTable::kNumberBits - kShardBits;
static_assert(kGroupBits < 32);

std::int64_t first_entry_of(const Gid& group) {
  return hash_to_bits(group.bytes, kGroupBits) << kShardBits;
}

/// One number stands for all the members of a group in one shard.
std::int64_t entry_for(const Gid& group, Qpn member) {
  return first_entry_of(group) + 2 * std::int64_t{member.value() >> adapter::kShardShift};
}

}  // namespace

Result<const LockTable*> GroupDirectory::opened(std::optional<LockTable>& table) const {
  if (table) return &*table;
  return LockTable::open(fabric_ + "groups").map([&](LockTable made) -> const LockTable* {
    return &table.emplace(std::move(made));
  });
}

Result<> GroupDirectory::join(const Gid& group, Qpn member) {
  const std::int64_t entry = entry_for(group, member);
  std::unique_lock lock{mutex_};
  const auto table = opened(holding_);
  SOFTHCA_TRY(table);
  const bool is_new = !members_.contains(entry);
  if (is_new && !(*table)->hold(entry)) {
    return system_error("announce a member of a multicast group");
  }
  ++members_[entry];
  lock.unlock();
  if (is_new) std::this_thread::sleep_for(kLease);
  return {};
}

void GroupDirectory::leave(const Gid& group, Qpn member) {
  const std::scoped_lock lock{mutex_};
  const auto entry = members_.find(entry_for(group, member));
  --entry->second;
  if (entry->second != 0 || !holding_) return;
  holding_->release(entry->first);
  members_.erase(entry);
}

Result<std::vector<Qpn>> GroupDirectory::shards_of(const Gid& group) {
  const std::scoped_lock lock{mutex_};
  const auto table = opened(looking_);
  SOFTHCA_TRY(table);
  const std::int64_t first = first_entry_of(group);
  std::vector<Qpn> shards;
  for (const std::int64_t entry : (*table)->find_all({first, 1 << kShardBits})) {
    shards.emplace_back((entry - first) / 2 << adapter::kShardShift);
  }
  return shards;
}

}  // namespace softhca::runtime
