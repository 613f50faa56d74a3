// Pieces of messages.
#pragma once

#include <string>
#include <string_view>

#include "softhca/rtrs/common.hpp"

namespace softhca::rtrs {

/// `text` in quotes, with every byte that is not printable ASCII escaped.
std::string printable(std::string_view text);

/// "250 ms" or "30 s".
std::string in_words(Duration duration);

/// "cannot WHAT: No such device", with `code` as the Error's code.
Error failure_to(std::string_view what, int code);

}  // namespace softhca::rtrs
