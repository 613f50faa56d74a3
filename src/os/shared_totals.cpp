#include "os/shared_totals.hpp"

#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cassert>

#include <fmt/format.h>

#include "os/after_unlock.hpp"
#include "os/clock.hpp"
#include "os/descriptor_guards.hpp"
#include "os/lock_table.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

struct TotalsSlot {
  /// 0 while the slot is free.
  std::atomic<std::uint64_t> key;
  std::atomic<std::int64_t> last_use;
  std::array<std::atomic<std::uint64_t>, SharedTotals::kRowSize> sums;
};

/// A key can be only in the group that its value picks.
using TotalsGroup = std::array<TotalsSlot, 16>;
using TotalsSegment = std::array<TotalsGroup, 64>;

/// Raw calls, since the hooks on memory replace shmat() and shmdt().
void* attach_totals(SharedTotals::Opening opening) {
  assert(!AfterUnlock::is_shard_locked());
  // Other users may hold the first keys: in user namespaces, many have the same number.
  constexpr int kKeysToTry = 32;
  constexpr int kMode = S_IRUSR | S_IWUSR;
  const int flags = kMode | (opening == SharedTotals::Opening::kCreate ? IPC_CREAT : 0);
  for (int attempt = 0; attempt < kKeysToTry; ++attempt) {
    const auto key = hash_to_bits(fmt::format("softhca-totals-1/{}/{}", geteuid(), attempt), 30);
    const long id = raw_call(SYS_shmget, key + 1, sizeof(TotalsSegment), flags);
    if (id < 0 && id != -EACCES && id != -EINVAL) break;
    shmid_ds status{};
    if (id < 0 || raw_call(SYS_shmctl, id, IPC_STAT, &status) != 0) continue;
    if (status.shm_perm.cuid != geteuid() || (status.shm_perm.mode & ACCESSPERMS) != kMode ||
        status.shm_segsz != sizeof(TotalsSegment)) {
      continue;
    }
    const long address = raw_call(SYS_shmat, id, nullptr, 0);
    return is_error(address) ? nullptr : reinterpret_cast<void*>(address);
  }
  return nullptr;
}

/// Linux before 5.14 has no cookie, and gives a dead namespace's inode number to a new one.
std::uint64_t network_namespace_id() {
  constexpr int kNamespaceCookie = 71;
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  const OpeningGuard guard;
  const long any_socket = raw_call(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (any_socket >= 0) {
    raw_call(SYS_getsockopt, any_socket, SOL_SOCKET, kNamespaceCookie, &cookie, &size);
    raw_call(SYS_close, any_socket);
  }
  if (cookie != 0) return cookie;
  struct stat status{};
  raw_call(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/net", &status, 0);
  return status.st_ino;
}

TotalsSlot& claim_totals_slot(TotalsGroup& group, std::uint64_t key) {
  for (TotalsSlot& slot : group) {
    std::uint64_t held = 0;
    if (slot.key.compare_exchange_strong(held, key) || held == key) return slot;
  }
  TotalsSlot& oldest = *std::ranges::min_element(
      group, {}, [](const TotalsSlot& slot) { return slot.last_use.load(); });
  if (oldest.key.exchange(key) != key) {
    for (std::atomic<std::uint64_t>& sum : oldest.sums) sum = 0;
  }
  return oldest;
}

}  // namespace

SharedTotals::SharedTotals(std::string_view name, Opening opening)
    : segment_{attach_totals(opening)} {
  if (segment_ == nullptr) return;
  auto& groups = *static_cast<TotalsSegment*>(segment_);
  const std::uint64_t hash =
      std::hash<std::string>{}(fmt::format("{}/{}", network_namespace_id(), name));
  const std::uint64_t key = std::max<std::uint64_t>(hash, 1);
  TotalsGroup& group = groups[key % groups.size()];

  const auto found = std::ranges::find_if(group, [&](const auto& it) { return it.key == key; });
  if (found == group.end() && opening == Opening::kExisting) return;
  TotalsSlot& slot = found != group.end() ? *found : claim_totals_slot(group, key);
  slot.last_use = now().time_since_epoch().count();
  row_ = slot.sums;
}

SharedTotals::~SharedTotals() {
  if (segment_ != nullptr) raw_call(SYS_shmdt, segment_);
}

}  // namespace softhca
