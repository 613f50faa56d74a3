#pragma once

#include <cstddef>

namespace softhca::host {

/// Whether the range can be read, or written if `writable`: what an adapter's driver finds out by
/// pinning a region. Touches only the ends of the range and of the files in it, and keeps errno.
///
/// Before Linux 6.11, or without /proc, the pages between the ends are checked only for holes. The
/// fault guard catches the rest on use.
bool is_accessible(const void* address, std::size_t length, bool writable);

}  // namespace softhca::host
