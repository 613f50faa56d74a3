#include "os/mapped_file.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "os/descriptor_guards.hpp"
#include "os/raw_call.hpp"

namespace softhca {

std::span<char> map_whole_file(const std::string& path) {
  const OpeningGuard guard;
  const int file = raw_open(path.c_str(), O_RDWR);
  if (file < 0) return {};
  const std::size_t size = std::max(raw_call(SYS_lseek, file, 0, SEEK_END), 0L);
  const long address = raw_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  raw_call(SYS_close, file);
  if (is_error(address)) return {};
  return {reinterpret_cast<char*>(address), size};
}

void unmap_file(std::span<char> mapped) {
  if (!mapped.empty()) raw_call(SYS_munmap, mapped.data(), mapped.size());
}

}  // namespace softhca
