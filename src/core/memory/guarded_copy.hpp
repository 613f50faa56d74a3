// Access to the program's memory, which may have been unmapped since it was registered.
//
// Each function returns false if it faulted. That takes a signal handler which resumes the thread
// at fault_recovery_address(); os/fault_guard.hpp installs one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace softhca {

/// Copies like memcpy; the ranges must not overlap. After a fault, some of the bytes have arrived.
///
/// Programs spin on the end of a buffer. So the last aligned 8-byte word of the destination and
/// the bytes after it (all bytes, if there is no such word) are each stored exactly once, after
/// everything before them, in the widest naturally aligned pieces.
[[nodiscard]] bool guarded_copy(void* to, const void* from, std::size_t size) noexcept
    asm("softhca_guarded_copy");

/// Copies past the cache where the processor can, with no order among the stores.
[[nodiscard]] bool guarded_stream(void* to, const void* from, std::size_t size) noexcept;

/// Atomically adds to the aligned `word`.
[[nodiscard]] bool guarded_fetch_add(std::uint64_t* word, std::uint64_t add,
                                     std::uint64_t& before) noexcept
    asm("softhca_guarded_fetch_add");

/// Atomically stores `swap` in the aligned `word` if it holds `compare`. A mismatch is a success.
[[nodiscard]] bool guarded_compare_swap(std::uint64_t* word, std::uint64_t compare,
                                        std::uint64_t swap, std::uint64_t& before) noexcept
    asm("softhca_guarded_compare_swap");

/// Where a thread that faulted at `program_counter` resumes, if that is in a function above.
std::optional<std::uintptr_t> fault_recovery_address(std::uintptr_t program_counter);

#if defined(__x86_64__)
/// How guarded_copy() moves long runs. It asks the processor on the first one; tests try each.
enum class CopyMethod : std::uint8_t {
  kUndecided = 0,
  kSse2 = 1,
  kAvx = 2,
  kAvxAndString = 3,  ///< `rep movsb` for the longest.
};
extern CopyMethod copy_method asm("softhca_copy_method");
#endif

}  // namespace softhca
