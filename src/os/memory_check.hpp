#pragma once

#include <cstddef>

namespace softhca {

/// Whether the range can be read, or written if `writable`: what an adapter's driver finds out by
/// pinning a region. Touches at most the ends of the range and of the files in it, and keeps errno.
///
/// Before Linux 6.11, or without /proc, the pages between the ends are checked only for holes. The
/// fault guard catches the rest on use, as it does a guard page (MADV_GUARD_INSTALL) in a range of
/// more than two pages.
bool is_accessible(const void* address, std::size_t length, bool writable);

}  // namespace softhca
