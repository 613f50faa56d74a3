#pragma once

#include <list>
#include <memory>

#include <tl/expected.hpp>

#include "block/disk.hpp"

namespace softhca::block {

/// The directory that a server exports, and who has which of its disks open. It must outlive them.
class Exports {
 public:
  struct Use {
    std::string session;
    std::string name;
    AccessMode mode;
    std::uint64_t size;
  };

  /// Throws an rtrs::Error.
  Exports(const std::string& directory, bool read_only);

  /// The disk stays open, and counts as a writer, until its last pointer is gone. Fails with an
  /// errno: EINVAL for a name with "..", EACCES for a link that leaves the directory, EPERM if the
  /// disk has too many writers.
  tl::expected<std::shared_ptr<Disk>, int> open(const std::string& session, const std::string& name,
                                                AccessMode mode);

  std::vector<Use> uses() const;

 private:
  /// The same for every name of one file or device.
  using Identity = std::pair<dev_t, ino_t>;

  struct Entry {
    Entry(rtrs::FileDescriptor file, const struct stat& status, Use how);

    Disk disk;
    Identity identity;
    Use use;
  };

  static Identity identity_of(const struct stat& status);
  tl::expected<rtrs::FileDescriptor, int> open_beneath(const std::string& path, int flags,
                                                       struct stat& status) const;

  rtrs::FileDescriptor directory_;
  bool read_only_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace softhca::block
