// Access to pages whatever the program has made their protection, which an adapter never sees.
//
// Where the processor faults, the kernel is asked to do it through /proc/self/mem. That works for
// private memory, unless the kernel forbids it. Each returns false if it could not be done.
#pragma once

#include "core/memory/region.hpp"

namespace softhca::runtime {

bool force_read(MutableBytes into, const std::uint8_t* memory);
/// The last word is stored last, as by guarded_copy().
bool force_write(std::uint8_t* memory, Bytes from);
bool force_atomic(std::uint8_t* word, const transport::AtomicOperation& operation,
                  std::uint64_t& found);

}  // namespace softhca::runtime
