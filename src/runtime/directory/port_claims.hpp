#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/cm/environment.hpp"
#include "core/cm/packet.hpp"
#include "os/lock_table.hpp"

namespace softhca::runtime {

/// Which of the processes that share a lock table has which rdma_cm port. A claim is a number in
/// the table that spells out the port, the address and the owner.
class PortClaims {
 public:
  PortClaims(LockTable table, cm::Owner self) : table_{std::move(table)}, self_{self} {}

  /// Puts this process among the others() of the rest. Sets errno if it fails.
  bool announce_process() const;

  /// Fails if another process has a claim in conflict.
  bool claim(const cm::Binding& binding);
  /// Stands in the way of later claims, but yields to no earlier one.
  bool record(const cm::Binding& binding);
  void release(const cm::Binding& binding);

  /// The other process that listens at `address`.
  std::optional<cm::Owner> find_listener(const wire::CmService& service, const Gid& address) const;
  /// Another process that listens on the port, at any address.
  std::optional<cm::Owner> find_listener(const wire::CmService& service) const;
  /// Whether any process, this one too, was given the port and does not listen on it.
  bool is_ephemeral(const wire::CmService& service) const;
  /// The other processes that have announced themselves.
  std::vector<cm::Owner> others() const;

 private:
  using Range = LockTable::Range;

  Range range_of(cm::Binding::Use use, const wire::CmService& service) const;
  std::vector<std::int64_t> offsets_of(const cm::Binding& binding) const;
  bool is_contested(const cm::Binding& binding) const;
  bool holds(cm::Binding binding, cm::Binding::Use use) const;
  std::optional<std::int64_t> find_overlap(Range port, const cm::Binding& binding) const;

  LockTable table_;
  cm::Owner self_;
  /// How many bindings need each lock. The kernel does not count.
  std::map<std::int64_t, unsigned> locks_;
};

}  // namespace softhca::runtime
