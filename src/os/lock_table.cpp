#include "os/lock_table.hpp"

#include <fcntl.h>

#include <algorithm>

#include "os/raw_call.hpp"

namespace softhca {

std::int64_t hash_to_bits(Bytes bytes, int bits) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return static_cast<std::int64_t>((hash ^ hash >> 32) % (1U << bits));
}

std::int64_t hash_to_bits(std::string_view text, int bits) {
  return hash_to_bits(Bytes{reinterpret_cast<const std::uint8_t*>(text.data()), text.size()}, bits);
}

Result<LockTable> LockTable::open(std::string_view name) {
  const OpeningGuard guard;
  const int file = raw_open("/proc/thread-self/ns/net");
  if (file < 0)
    return system_error("open /proc/thread-self/ns/net, to share ports and groups", -file);
  return LockTable{std::make_shared<const Descriptor>(file), name};
}

LockTable::LockTable(std::shared_ptr<const Descriptor> file, std::string_view name)
    : file_{std::move(file)}, base_{hash_to_bits(name, 63 - kNumberBits) << kNumberBits} {}

bool LockTable::hold(std::int64_t number) const { return set_lock(number, F_RDLCK); }
void LockTable::release(std::int64_t number) const { set_lock(number, F_UNLCK); }

bool LockTable::set_lock(std::int64_t number, short type) const {
  flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = base_ + number, .l_len = 1};
  return fcntl(file_->get(), F_OFD_SETLK, &lock) == 0;
}

std::optional<std::int64_t> LockTable::find_any(Range range) const {
  flock query{.l_type = F_WRLCK,
              .l_whence = SEEK_SET,
              .l_start = base_ + range.start,
              .l_len = range.length};
  if (range.length <= 0 || raw_call(SYS_fcntl, file_->get(), F_OFD_GETLK, &query) != 0 ||
      query.l_type == F_UNLCK) {
    return std::nullopt;
  }
  // The kernel merges neighbouring locks, so one may begin before the range.
  return std::max<std::int64_t>(query.l_start - base_, range.start);
}

std::vector<std::int64_t> LockTable::find_all(Range range) const {
  std::vector<std::int64_t> numbers;
  // The kernel reports any one lock of a range, so both sides of it remain to be searched.
  for (std::vector<Range> unsearched{range}; !unsearched.empty();) {
    const auto [start, length] = unsearched.back();
    unsearched.pop_back();
    const auto found = find_any({start, length});
    if (!found) continue;
    numbers.push_back(*found);
    unsearched.push_back({start, *found - start});
    unsearched.push_back({*found + 1, start + length - *found - 1});
  }
  return numbers;
}

}  // namespace softhca
