// Reading a file that a user has named, with a message for them if that fails.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/base/quantities.hpp"

namespace softhca {

std::string cannot_read(const std::string& path, int error);

/// `kind` completes "is too large for", and `longest` is a whole number of MiB. `explain` words any
/// other failure, from its errno.
Parsed<std::string> read_users_file(
    const std::string& path, std::string_view kind, std::size_t longest,
    const std::function<std::string(const std::string& path, int error)>& explain = cannot_read);

}  // namespace softhca
