// Sharing a file with other processes through memory. These make raw calls, since the hooks on
// memory replace mmap() and munmap().
#pragma once

#include <span>
#include <string>

namespace softhca {

/// As long as the file is now, and writable. Empty if the file is, or if it is out of reach.
std::span<char> map_whole_file(const std::string& path);
void unmap_file(std::span<char> mapped);

}  // namespace softhca
