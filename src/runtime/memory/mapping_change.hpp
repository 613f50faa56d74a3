#pragma once

#include "os/page_range.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {

/// What a system call would do to the pages at some addresses.
struct MappingChange {
  enum class Effect : std::uint8_t {
    kUnmap,       ///< The addresses stop leading to the pages.
    kDiscard,     ///< Private pages are dropped. Shared ones stay in their file.
    kPunch,       ///< Shared pages are dropped from their file.
    kFreeLazily,  ///< Private pages may be dropped at any later time.
    kRestrict,    ///< The pages stay, but cannot be both read and written.
    kPermit,      ///< The pages can be read and written.
  };

  Effect effect = Effect::kUnmap;
  /// mremap() affects two: the tail that it cuts off, and what lies at its destination.
  std::array<PageRange, 2> affected{};
  /// These pages go to the address that the call returns.
  PageRange moved{};

  /// Whether calls with this number can change anything.
  static bool is_possible_for(long number);
  /// All ranges are empty if the call changes nothing that an adapter would hold on to.
  static MappingChange of(const SystemCall& call);
  /// Whether `call` did what of() foresaw.
  static bool was_made(const SystemCall& call, long result);
};

}  // namespace softhca::runtime
