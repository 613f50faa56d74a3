// The commands for memory regions.
#include "adapter/firmware.hpp"
#include "adapter/verb_checks.hpp"

namespace softhca::adapter {

Result<command::Created<KeyObject>> Firmware::run(Session session,
                                                  const command::RegisterRegion& command) {
  const auto domain = domains_.find(session, command.domain);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(regions_.check_room());
  SOFTHCA_TRY(check_region_access(command.access));
  if ((command.access & IBV_ACCESS_ON_DEMAND) != 0) return unsupported("on-demand paging");

  const std::uint64_t start = (command.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : command.iova;
  if (command.length > ~std::max<std::uint64_t>(command.memory, start)) {
    return bad_value("length", command.length, "the region would wrap around the address space");
  }
  const bool writable = (command.access & IBV_ACCESS_LOCAL_WRITE) != 0;
  if (!platform_.is_accessible(command.memory, command.length, writable)) {
    return refuse(EFAULT, refusal::Inaccessible{command.memory, command.length, writable});
  }

  auto region = std::make_unique<KeyObject>();
  region->domain = Use{*domain};
  region->grant = {start, command.length, command.memory, command.access, (*domain)->id};
  const auto key = keys_.add_region(region->grant);
  SOFTHCA_TRY(key);
  region->key = *key;
  return adopt(regions_, session, std::move(region));
}

Result<> Firmware::run(Session session, const command::DeregisterRegion& command) {
  const auto region = regions_.find_unused(session, command.handle);
  SOFTHCA_TRY(region);
  SOFTHCA_TRY(keys_.revoke((*region)->key));
  wait_for_shards();
  keys_.release((*region)->key);
  regions_.erase(command.handle);
  return {};
}

void Firmware::wait_for_shards() {
  for (ShardIndex index = 0; index < kShardCount; ++index) {
    if (queue_pairs_in_shard_[index] == 0) continue;
    const LockedShard shard{platform_, index};
  }
}

}  // namespace softhca::adapter
