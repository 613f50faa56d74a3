#include "os/users_file.hpp"

#include <cerrno>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/files.hpp"

namespace softhca {

std::string cannot_read(const std::string& path, int error) {
  return fmt::format("cannot read {}: {}", quote_word(path), std::strerror(error));
}

Parsed<std::string> read_users_file(
    const std::string& path, std::string_view kind, std::size_t longest,
    const std::function<std::string(const std::string& path, int error)>& explain) {
  Result<std::string> text = read_file(path.c_str(), longest);
  if (text) return std::move(*text);
  if (text.error().error != EFBIG) return tl::unexpected{explain(path, text.error().error)};
  return tl::unexpected{fmt::format("{} is too large for {}: the limit is {} MiB", quote_word(path),
                                    kind, longest >> 20)};
}

}  // namespace softhca
