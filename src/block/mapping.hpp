#pragma once

#include <shared_mutex>

#include "block/control.hpp"
#include "block/remote_disk.hpp"

namespace softhca::block {

/// A remote disk as NBD clients see it, at any alignment, with the commands that steer its paths.
class Mapping {
 public:
  /// Throws an rtrs::Error.
  explicit Mapping(MapSettings settings);

  RemoteDisk& disk() { return disk_; }

  // Each returns 0 or an errno. `flags` are those of Io.
  int read(rtrs::MutableBytes data, std::uint64_t offset);
  int write(rtrs::Bytes data, std::uint64_t offset, std::uint32_t flags);
  int write_zeroes(std::uint64_t offset, std::uint64_t length, std::uint32_t flags);
  int discard(std::uint64_t offset, std::uint64_t length, std::uint32_t flags);

 private:
  /// Calls `whole` for the whole blocks of a range, and `part` for what is left at either end. Both
  /// take an offset and a length, and return 0 or an errno.
  template <typename Whole, typename Part>
  int split(std::uint64_t offset, std::uint64_t length, Whole whole, Part part) const;
  int patch(rtrs::Bytes data, std::uint64_t offset, std::uint32_t flags);
  std::shared_lock<std::shared_mutex> exclude_patches();
  std::string respond(const std::string& command, const std::string& argument);

  MapSettings settings_;
  RemoteDisk disk_;
  /// Changing part of a block means reading it and writing it back, and no other write may come
  /// between. The turnstile keeps a stream of whole writes from starving that.
  std::shared_mutex writes_;
  std::mutex turnstile_;
  ControlSocket control_;
};

}  // namespace softhca::block
