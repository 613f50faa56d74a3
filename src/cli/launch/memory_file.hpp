#pragma once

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
  std::string contents() const {
    return read_file(fmt::format("/proc/self/fd/{}", descriptor_).c_str()).value_or("");
  }

 private:
  int descriptor_;
};

}  // namespace softhca::cli
