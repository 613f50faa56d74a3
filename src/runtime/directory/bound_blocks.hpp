#pragma once

#include <mutex>
#include <string>

#include "core/device/qp_numbers.hpp"
#include "os/lock_table.hpp"

namespace softhca::runtime {

/// Which blocks of QP numbers belong to devices that are bound to interfaces. A ring passes through
/// no interface, so its writer must know whether a cable would lead to the reader.
///
/// Where the kernel cannot keep or tell this, a block counts as that of a device with no netdev.
class BoundBlocks {
 public:
  /// `fabric` must tell users apart as well.
  explicit BoundBlocks(const std::string& fabric) : name_{fabric + "bound-blocks"} {}

  /// It lasts as long as the process, like the block.
  void bind(adapter::Block block, std::uint32_t interface);
  std::vector<std::uint32_t> interfaces_of(adapter::Block block);

 private:
  const LockTable* opened(std::optional<LockTable>& table) const;

  std::string name_;
  std::mutex mutex_;
  /// A table does not show what it holds itself, so one holds and the other looks.
  std::optional<LockTable> holding_;
  std::optional<LockTable> looking_;
};

}  // namespace softhca::runtime
