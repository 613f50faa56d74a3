#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/device/commands.hpp"

namespace softhca::adapter {

/// The commands with which a driver brings an adapter up and down. A software adapter has nothing
/// to do for them. They exist so that fault rules can fail an open at each of hardware's steps.
class BringUp {
 public:
  using Issue = std::function<Result<>(CommandCode)>;

  BringUp(std::uint32_t ports, Issue issue) : ports_{ports}, issue_{std::move(issue)} {}

  /// On failure, undoes in reverse what had been done.
  Result<> up();
  /// Goes on after a command that fails, which leaves the adapter in need of a reset.
  void down();

  bool is_off() const { return undo_.empty() && !has_failed_to_undo_; }
  void reset();

 private:
  struct Step {
    CommandCode command;
    std::optional<CommandCode> undo;
  };

  std::uint32_t ports_;
  Issue issue_;
  std::vector<CommandCode> undo_;
  bool has_failed_to_undo_ = false;
};

}  // namespace softhca::adapter
