#include "runtime/memory/forced_access.hpp"

#include <fcntl.h>

#include <mutex>

#include "os/descriptor_guards.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {
namespace {

/// `call` is SYS_pread64 or SYS_pwrite64. The file is not kept open, since a child would inherit
/// with it the right to change our memory.
bool copy_in_kernel(long call, const std::uint8_t* memory, const std::uint8_t* buffer,
                    std::size_t size) {
  if (size == 0) return true;
  const OpeningGuard guard;
  const long file = raw_call(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
  if (file < 0) return false;
  std::size_t done = 0;
  while (done != size) {
    const long count = raw_call(call, file, buffer + done, size - done, memory + done);
    if (count <= 0) break;
    done += count;
  }
  raw_call(SYS_close, file);
  return done == size;
}

}  // namespace

bool force_read(MutableBytes into, const std::uint8_t* memory) {
  return guarded_copy(into.data(), memory, into.size()) ||
         copy_in_kernel(SYS_pread64, memory, into.data(), into.size());
}

bool force_write(std::uint8_t* memory, Bytes from) {
  if (guarded_copy(memory, from.data(), from.size())) return true;
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  const std::size_t tail = kWord + (reinterpret_cast<std::uintptr_t>(memory) + from.size()) % kWord;
  const std::size_t body = from.size() - std::min(from.size(), tail);
  return copy_in_kernel(SYS_pwrite64, memory, from.data(), body) &&
         copy_in_kernel(SYS_pwrite64, memory + body, from.data() + body, from.size() - body);
}

bool force_atomic(std::uint8_t* word, const transport::AtomicOperation& operation,
                  std::uint64_t& found) {
  if (operation.apply(word, found)) return true;
  // The program cannot write the word, and its mprotect() waits for us, so only other shards could.
  static constinit std::mutex among_shards;
  const std::scoped_lock lock{among_shards};
  if (!copy_in_kernel(SYS_pread64, word, reinterpret_cast<std::uint8_t*>(&found), sizeof found)) {
    return false;
  }
  const std::uint64_t result = operation.result_for(found);
  return copy_in_kernel(SYS_pwrite64, word, bytes_of(result).data(), sizeof result);
}

}  // namespace softhca::runtime
