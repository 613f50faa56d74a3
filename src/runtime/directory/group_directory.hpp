#pragma once

#include <map>
#include <mutex>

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
  explicit GroupDirectory(std::string fabric) : fabric_{std::move(fabric)} {}

  Result<> join(const Gid& group, Qpn member);
  void leave(const Gid& group, Qpn member);
  /// The first QP number of each shard, this process's included.
  Result<std::vector<Qpn>> shards_of(const Gid& group);

 private:
  Result<const LockTable*> opened(std::optional<LockTable>& table) const;

  std::string fabric_;
  std::mutex mutex_;
  /// A table does not show what it holds itself, so one holds and the other looks.
  std::optional<LockTable> holding_;
  std::optional<LockTable> looking_;
  /// How many members need each entry.
  std::map<std::int64_t, std::uint32_t> members_;
};

}  // namespace softhca::runtime
