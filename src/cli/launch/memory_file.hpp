#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace softhca::cli {

/// A file with no name in any directory. Unlike a Descriptor, it stays open across fork().
class MemoryFile {
 public:
  explicit MemoryFile(const char* label)
      : descriptor_{memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING)} {
    if (descriptor_ >= 0) return;
    throw std::system_error{errno, std::generic_category(), "cannot make a memory file"};
  }
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace softhca::cli
