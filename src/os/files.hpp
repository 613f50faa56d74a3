// Reading and writing whole texts, with no cancellation point and no change to errno.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/errors/refusal.hpp"

namespace softhca {

/// The error is EFBIG for a file of more than `longest` bytes.
Result<std::string> read_file(const char* path, std::size_t longest = SIZE_MAX);

/// Goes on after a signal or a short write.
bool write_all(int descriptor, std::string_view text);

/// `ulimit -f`. It binds memory files too, and a thread that goes beyond it gets SIGXFSZ.
std::uint64_t largest_file_size();
/// Whether so many bytes can be appended within that limit.
bool has_room_for(int descriptor, std::size_t bytes);

/// Within that limit, and in one write, so that the texts of several processes do not mix. Returns
/// 0 or an errno.
int append_to_file(const std::string& path, std::string_view text, int more_open_flags = 0);

}  // namespace softhca
