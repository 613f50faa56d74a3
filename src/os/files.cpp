#include "os/files.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>

#include "os/descriptor_guards.hpp"
#include "os/raw_call.hpp"

namespace softhca {

Result<std::string> read_file(const char* path, std::size_t longest) {
  const OpeningGuard guard;
  const long file = raw_call_through_signals(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return system_error("open a file", static_cast<int>(-file));
  std::string text;
  std::array<char, 4096> block{};
  long size = 0;
  while ((size = raw_call_through_signals(SYS_read, file, block.data(), block.size())) > 0 &&
         text.size() + size <= longest) {
    text.append(block.data(), size);
  }
  raw_call(SYS_close, file);
  if (size != 0) return system_error("read a file", size < 0 ? static_cast<int>(-size) : EFBIG);
  return text;
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const long written = raw_call_through_signals(SYS_write, descriptor, text.data(), text.size());
    if (written <= 0) return false;
    text.remove_prefix(written);
  }
  return true;
}

std::uint64_t largest_file_size() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  raw_call(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  return limit.rlim_cur;
}

bool has_room_for(int descriptor, std::size_t bytes) {
  struct stat status{};
  raw_call(SYS_fstat, descriptor, &status);
  return !S_ISREG(status.st_mode) || status.st_size + bytes <= largest_file_size();
}

int append_to_file(const std::string& path, std::string_view text, int more_open_flags) {
  const OpeningGuard guard;
  // Opening a FIFO that nobody reads would wait for ever. The write may wait, so that it is whole.
  const int file = raw_open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | more_open_flags);
  if (file < 0) return -file;
  raw_call(SYS_fcntl, file, F_SETFL, O_APPEND);
  const long written = has_room_for(file, text.size())
                           ? raw_call_through_signals(SYS_write, file, text.data(), text.size())
                           : -EFBIG;
  raw_call(SYS_close, file);
  if (written < 0) return static_cast<int>(-written);
  return written == std::ssize(text) ? 0 : ENOSPC;
}

}  // namespace softhca
