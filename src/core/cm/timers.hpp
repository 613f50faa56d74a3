#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "core/base/time.hpp"

namespace softhca::cm {

/// At most one deadline for each key.
template <typename Key>
class Timers {
 public:
  /// Replaces the key's deadline. kNever cancels it.
  void set(const Key& key, Instant deadline) {
    if (const auto old = deadlines_.find(key); old != deadlines_.end()) {
      if (old->second == deadline) return;
      in_order_.erase({old->second, key});
      deadlines_.erase(old);
    }
    if (deadline == kNever) return;
    deadlines_.emplace(key, deadline);
    in_order_.emplace(deadline, key);
  }

  Instant earliest() const { return in_order_.empty() ? kNever : in_order_.begin()->first; }

  /// Cancels and returns one key whose time has come.
  std::optional<Key> pop_due(Instant now) {
    if (earliest() > now) return std::nullopt;
    const Key key = in_order_.begin()->second;
    set(key, kNever);
    return key;
  }

 private:
  std::map<Key, Instant> deadlines_;
  std::set<std::pair<Instant, Key>> in_order_;
};

}  // namespace softhca::cm
