#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "os/descriptor_guards.hpp"

namespace softhca {

/// Owns a file descriptor of the adapter, in a table that the program believes is its own. The
/// hooks on the C library keep the program from closing it, and move it out of the way of dup2().
/// So pass get() straight to a system call, and never store the number.
class Descriptor {
 public:
  /// A forked child closes most of the adapter's descriptors at once. They would otherwise keep the
  /// parent's names and ports taken, and hide the parent's death from its peers.
  enum class InChild : std::uint8_t { kClosed, kKept };
  using MoveHandler = std::function<void(int from, int to)>;
  /// What the table of open descriptors knows of one. It stays put when its Descriptor moves.
  struct Entry {
    std::atomic<int> number;
    InChild in_child;
    MoveHandler on_move;
  };

  Descriptor() = default;
  /// Takes what a system call returned, which may be negative. Keeps errno. On the adapter's
  /// threads, one OpeningGuard must cover both that call and this.
  explicit Descriptor(int number, InChild in_child = InChild::kClosed);
  /// Makes such a call under a guard, as in `Descriptor::from(eventfd, 0, EFD_CLOEXEC)`. The guard
  /// may wait, so a call that needs another descriptor's number goes in a lambda.
  template <typename Open, typename... Arguments>
  static Descriptor from(Open open, Arguments... arguments) {
    const OpeningGuard guard;
    return Descriptor{open(arguments...)};
  }

  int get() const { return entry_ ? entry_->number.load(std::memory_order_relaxed) : -1; }
  explicit operator bool() const { return get() >= 0; }

  /// Unlike the number, this never changes.
  const void* identity() const { return entry_.get(); }
  /// `handler` runs while both numbers are open, and must not make or destroy a descriptor.
  void on_move(MoveHandler handler) const;

 private:
  struct Close {
    void operator()(Entry* entry) const;
  };

  std::unique_ptr<Entry, Close> entry_;
};

// These two are safe in a signal handler. A child of vfork() has no descriptors of the adapter.

bool is_adapters_descriptor(int number);
/// The first at or above `number`, or -1.
int next_adapters_descriptor(unsigned number);

/// Gives the adapter's descriptor another number. The old one stays open, for the caller to
/// replace or close. Returns false, with errno set, if there is no other.
bool vacate_descriptor(int number);

}  // namespace softhca
