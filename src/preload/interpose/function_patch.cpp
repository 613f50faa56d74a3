#include "preload/interpose/function_patch.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <array>

#include "core/base/bytes.hpp"
#include "os/raw_call.hpp"
#include "preload/interpose/loaded_libraries.hpp"

namespace softhca::preload {
namespace {

/// A landing pad and the longest jump.
constexpr std::size_t kLongestPatch = 20;

// Other threads may be in the middle of the system call that follows a function's first
// instruction. The short jump leaves them the code that they return to, and is written in one
// store.
#if defined(__x86_64__)

constexpr std::uint32_t kLandingPad = 0xfa1e0ff3;  // endbr64

void write_jump(std::uint8_t* code, std::uintptr_t target) {
  constexpr std::size_t kShortJumpSize = 5;
  const auto distance =
      static_cast<std::int64_t>(target - reinterpret_cast<std::uintptr_t>(code + kShortJumpSize));
  if (distance == static_cast<std::int32_t>(distance)) {
    const std::uint64_t following = load_unaligned<std::uint64_t>(code) & (~0ULL << 40);
    store_unaligned(code, following | (distance & 0xffffffff) << 8 | 0xe9);  // jmp rel32
  } else {
    store_unaligned(code + 6, target);
    store_unaligned(code, std::array<std::uint8_t, 6>{0xff, 0x25});  // jmp *0(%rip)
  }
}

#else

constexpr std::uint32_t kLandingPad = 0xd503245f;  // bti c

void write_jump(std::uint8_t* code, std::uintptr_t target) {
  constexpr std::int64_t kReach = 1 << 27;
  const std::int64_t distance = target - reinterpret_cast<std::uintptr_t>(code);
  if (distance >= -kReach && distance < kReach) {
    store_unaligned<std::uint32_t>(code, 0x14000000 | (distance >> 2 & 0x3ffffff));  // b
  } else {
    store_unaligned(code + 8, target);
    store_unaligned<std::uint64_t>(code, 0xd61f0200'58000050);  // ldr x16, .+8; br x16
  }
}

#endif

/// It has no path if there is none.
LoadedSegment segment_of(const void* code) {
  LoadedSegment found;
  for_each_segment([&](const LoadedSegment& segment) {
    if (reinterpret_cast<std::uintptr_t>(code) - segment.address < segment.size) found = segment;
  });
  return found;
}

bool is_as_in_file(const std::uint8_t* code, const LoadedSegment& segment, int file) {
  std::array<std::uint8_t, kLongestPatch> original{};
  const std::uint64_t offset =
      segment.file_offset + (reinterpret_cast<std::uintptr_t>(code) - segment.address);
  return raw_call(SYS_pread64, file, original.data(), original.size(), offset) == kLongestPatch &&
         std::ranges::equal(original, std::span{code, kLongestPatch});
}

void patch(std::uint8_t* code, const void* replacement) {
  std::uint8_t* first = load_unaligned<std::uint32_t>(code) == kLandingPad ? code + 4 : code;
  write_jump(first, reinterpret_cast<std::uintptr_t>(replacement));
  __builtin___clear_cache(reinterpret_cast<char*>(code),
                          reinterpret_cast<char*>(code + kLongestPatch));
}

long protect(const LoadedSegment& segment, int protection) {
  return raw_call(SYS_mprotect, segment.pages().start, segment.pages().size(), protection);
}

/// The functions lie in one segment, with the first.
int replace_in(void* library, std::span<const Replacement> replacements) {
  const LoadedSegment segment = segment_of(dlsym(library, replacements.front().name));
  if (segment.path == nullptr) return 0;
  const int file = raw_open(segment.path);
  if (file < 0) return -file;

  const long result = protect(segment, PROT_READ | PROT_WRITE | PROT_EXEC);
  if (result == 0) {
    for (const auto& [name, function] : replacements) {
      auto* code = static_cast<std::uint8_t*>(dlsym(library, name));
      if (code != nullptr && is_as_in_file(code, segment, file)) patch(code, function);
    }
    protect(segment, PROT_READ | PROT_EXEC);
  }
  raw_call(SYS_close, file);
  return static_cast<int>(-result);
}

}  // namespace

int replace_functions(const char* library, std::span<const Replacement> replacements) {
  void* handle = real_dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return 0;
  const int error = replace_in(handle, replacements);
  dlclose(handle);
  return error;
}

}  // namespace softhca::preload
