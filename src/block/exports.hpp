#pragma once

#include <list>
#include <memory>

#include "block/disk.hpp"
#include "core/errors/refusal.hpp"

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
  /// disk has too many writers, ESTALE if it is not the one that the request expects.
  Result<std::shared_ptr<Disk>> open(const std::string& session, const Open& request);

  std::vector<Use> uses() const;

 private:
  struct Entry {
    Entry(int directory, rtrs::FileDescriptor file, const struct stat& status,
          const std::string& session, const Open& request, const DiskVersion& version);

    Disk disk;
    Use use;
  };

  Result<rtrs::FileDescriptor> open_beneath(const std::string& path, int flags,
                                            struct stat& status) const;
  /// Closes the file of a writer that is refused, to give up its locks.
  Result<DiskVersion> admit(rtrs::FileDescriptor& file, const Open& request);

  rtrs::FileDescriptor directory_;
  bool read_only_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace softhca::block
