// Numbers with units, as people write them in options and files. An error says what was expected.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <tl/expected.hpp>

#include "core/base/time.hpp"

namespace softhca {

template <typename T>
using Parsed = tl::expected<T, std::string>;

/// "55us". The units are ns, us, ms and s.
Parsed<Duration> parse_duration(std::string_view text);
/// "40gbit" or "40Gb/s", in bits per second.
Parsed<double> parse_rate(std::string_view text);
/// "200KB", "4MiB" or a plain number, in bytes.
Parsed<std::uint64_t> parse_size(std::string_view text);
/// "1%" or "0.01", from 0 to 1.
Parsed<double> parse_fraction(std::string_view text);
/// A number of 0 or more, with no unit.
Parsed<double> parse_plain_number(std::string_view text);
/// Decimal, or hexadecimal after "0x".
Parsed<std::uint64_t> parse_whole_number(std::string_view text, std::uint64_t least,
                                         std::uint64_t greatest);

/// These round to four figures, in a form that the functions above accept.
std::string format_duration(Duration duration);
std::string format_rate(double bits_per_second);
std::string format_size(std::uint64_t bytes);

/// Whether `value` switches a flag on.
Parsed<bool> parse_flag(std::string_view value);

}  // namespace softhca
