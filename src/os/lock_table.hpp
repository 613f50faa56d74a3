#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/errors/refusal.hpp"
#include "os/descriptor.hpp"

namespace softhca {

/// A set of numbers that the processes of a host share, with no daemon and no file of ours.
///
/// Every process can open its network namespace as a file and take read locks on single bytes of
/// it. A number is such a lock, at an offset under the hash of the set's name. So the kernel keeps
/// the set, answers "who has anything in this range?", and drops a process's numbers as it dies.
/// Unlike names of sockets, any amount costs one descriptor.
class LockTable {
 public:
  static constexpr int kNumberBits = 45;

  struct Range {
    std::int64_t start;
    std::int64_t length;
  };

  /// Processes of any user that give the same `name` have the same set.
  static Result<LockTable> open(std::string_view name);
  /// The set of another name, through the same descriptor.
  LockTable sibling(std::string_view name) const { return {file_, name}; }

  /// Several processes may hold one number. Holding is not counted.
  bool hold(std::int64_t number) const;
  void release(std::int64_t number) const;

  // These leave out what was held through this descriptor.
  std::optional<std::int64_t> find_any(Range range) const;
  std::vector<std::int64_t> find_all(Range range) const;

 private:
  LockTable(std::shared_ptr<const Descriptor> file, std::string_view name);

  bool set_lock(std::int64_t number, short type) const;

  std::shared_ptr<const Descriptor> file_;
  std::int64_t base_;
};

/// FNV-1a, folded to fewer than 32 `bits`.
std::int64_t hash_to_bits(Bytes bytes, int bits);
std::int64_t hash_to_bits(std::string_view text, int bits);

}  // namespace softhca
