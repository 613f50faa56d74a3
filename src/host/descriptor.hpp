#pragma once

#include <utility>

namespace softhca::host {

/// Owns a file descriptor of the adapter. A forked child closes them all at once: it would
/// otherwise keep the parent's names and ports taken, and hide the parent's death from its peers.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes what a system call returned, which may be -1. Keeps errno.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_{std::exchange(other.number_, -1)} {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace softhca::host
