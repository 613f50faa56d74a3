#pragma once

#include "core/base/gid.hpp"
#include "core/base/time.hpp"
#include "core/device/qp_numbers.hpp"
#include "os/lock_table.hpp"

namespace softhca::runtime {

/// Which shards on this host have members in which multicast groups. Groups are known by a hash,
/// so an answer may name a shard too many, which then drops the packet.
class GroupDirectory {
 public:
  /// How long a sender may go by an answer. A join lasts as long, so no later packet misses it.
  static constexpr Duration kLease = 500us;

  /// `fabric` must tell users apart as well.
  static Result<GroupDirectory> open(std::string_view fabric) {
    return LockTable::open(fabric).map(
        [](LockTable table) { return GroupDirectory{std::move(table)}; });
  }

  /// One number for all the members of a group in one shard.
  static std::int64_t entry_for(const Gid& group, Qpn member) {
    return first_entry(group) + 2 * std::int64_t{member.value() >> adapter::kShardShift};
  }
  bool add(std::int64_t entry) const { return table_.hold(entry); }
  void remove(std::int64_t entry) const { table_.release(entry); }

  /// The first QP number of each shard, less those that were added through this object.
  std::vector<Qpn> shards_of(const Gid& group) const {
    const std::int64_t first = first_entry(group);
    std::vector<Qpn> shards;
    for (const std::int64_t entry : table_.find_all({first, 1 << kShardBits})) {
      shards.emplace_back((entry - first) / 2 << adapter::kShardShift);
    }
    return shards;
  }

 private:
  /// A block, a shard, and a bit that stays clear so that the kernel merges no two entries.
  static constexpr int kShardBits = 24 - adapter::kShardShift + 1;
  /// PortClaims leaves the numbers from here to twice this alone.
  static constexpr int kRegionBit = 42;

  explicit GroupDirectory(LockTable table) : table_{std::move(table)} {}

  static std::int64_t first_entry(const Gid& group) {
    return std::int64_t{1} << kRegionBit | hash_to_bits(group.bytes, kRegionBit - kShardBits)
                                               << kShardBits;
  }

  LockTable table_;
};

}  // namespace softhca::runtime
