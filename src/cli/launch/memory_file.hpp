#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/failure.hpp"
#include "os/files.hpp"

namespace softhca::cli {

/// A file with no name in any directory. Unlike a Descriptor, it stays open across fork().
class MemoryFile {
 public:
  explicit MemoryFile(const char* label)
      : descriptor_{memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING)} {
    if (descriptor_ < 0) throw system_call_error("make a memory file");
  }
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int get() const { return descriptor_; }
  std::string contents() const { return read_file(own_path().c_str()).value_or(""); }

  /// For this process's own use.
  std::string own_path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }
  /// For the programs below this process, which must outlive them. It gains a descriptor for them
  /// to inherit, whose number ends the path.
  std::string make_path_for_descendants() const {
    // Scripts take the low numbers for granted.
    constexpr int kOutOfTheWay = 100;
    const int copy = fcntl(descriptor_, F_DUPFD, kOutOfTheWay);
    return fmt::format("/proc/{}/fd/{}", getpid(), copy >= 0 ? copy : descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace softhca::cli
