#pragma once

#include "block/control.hpp"
#include "block/range_lock.hpp"
#include "block/remote_disk.hpp"

namespace softhca::block {

/// A remote disk as NBD clients see it, at any alignment, with the commands that steer its paths.
class MappedDisk {
 public:
  /// Throws an rtrs::Error. `on_stop` is told why the mapping has stopped, if it does.
  MappedDisk(MapSettings settings, rtrs::Log on_stop);

  RemoteDisk& disk() { return disk_; }

  // Each returns 0 or an errno.
  int read(rtrs::MutableBytes data, std::uint64_t offset);
  int apply(const Change& change);

 private:
  /// Calls `whole` for the whole blocks of a range, and `part` for what is left at either end. Both
  /// take an offset and a length, and return 0 or an errno.
  template <typename Whole, typename Part>
  int split(std::uint64_t offset, std::uint64_t length, Whole whole, Part part) const;
  /// Writes data or zeroes to a part of one block.
  int patch(const Change& change);
  std::string respond(const std::string& command, const std::string& argument);

  MapSettings settings_;
  RemoteDisk disk_;
  /// Changes to a block go one at a time. So none comes between the reading and the writing back of
  /// a patch, and the one that is kept for sending again is the one that the server ran last.
  RangeLock changing_;
  ControlThread control_;
};

}  // namespace softhca::block
