#include "core/base/quantities.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};
using Units = std::initializer_list<Unit>;

/// Keeps every value, and the sum of a few, within 64 bits.
constexpr double kLargestQuantity = 1e18;

Parsed<double> parse_with_unit(std::string_view text, Units units, std::string_view wanted,
                               double largest = kLargestQuantity) {
  double number = 0;
  const char* const begin = text.data();
  const auto [stop, error] = std::from_chars(begin, begin + text.size(), number);
  std::string_view name = text.substr(stop - begin);
  if (name.starts_with(' ')) name.remove_prefix(1);
  const auto* const unit = std::ranges::find_if(
      units, [&](const Unit& candidate) { return equal_ignoring_case(candidate.name, name); });
  // "MB/s" would be taken for megabits.
  if (error == std::errc{} && unit != units.end() && !name.ends_with("B/s") && number >= 0 &&
      number * unit->scale <= largest) {
    return number * unit->scale;
  }
  return tl::unexpected{fmt::format("{} is not {}", quote_word(text), wanted)};
}

/// `units` go from small to large.
std::string format_with_unit(double value, Units units) {
  const Unit* chosen = units.begin();
  for (const Unit& unit : units) {
    if (value >= unit.scale) chosen = &unit;
  }
  return fmt::format("{:.4g} {}", value / chosen->scale, chosen->name);
}

}  // namespace

Parsed<Duration> parse_duration(std::string_view text) {
  return parse_with_unit(
             text, {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 60e9}},
             "a time such as 500ns, 55us, 2ms, 1s or 2min")
      .map([](double nanoseconds) { return Duration{std::llround(nanoseconds)}; });
}

Parsed<double> parse_rate(std::string_view text) {
  return parse_with_unit(text,
                         {{"bit", 1},
                          {"kbit", 1e3},
                          {"mbit", 1e6},
                          {"gbit", 1e9},
                          {"b/s", 1},
                          {"kb/s", 1e3},
                          {"mb/s", 1e6},
                          {"gb/s", 1e9},
                          {"kbps", 1e3},
                          {"mbps", 1e6},
                          {"gbps", 1e9}},
                         "a rate such as 100mbit or 40gbit");
}

Parsed<std::uint64_t> parse_size(std::string_view text) {
  return parse_with_unit(text,
                         {{"", 1},
                          {"B", 1},
                          {"KB", 1e3},
                          {"MB", 1e6},
                          {"GB", 1e9},
                          {"KiB", 0x1p10},
                          {"MiB", 0x1p20},
                          {"GiB", 0x1p30}},
                         "a size such as 1500, 200KB or 4MiB")
      .map([](double bytes) { return static_cast<std::uint64_t>(std::llround(bytes)); });
}

Parsed<double> parse_fraction(std::string_view text) {
  return parse_with_unit(text, {{"", 1}, {"%", 0.01}}, "a fraction from 0 to 1, or 0% to 100%", 1);
}

Parsed<double> parse_plain_number(std::string_view text) {
  return parse_with_unit(text, {{"", 1}}, "a number of 0 or more");
}

Parsed<std::uint64_t> parse_whole_number(std::string_view text, std::uint64_t least,
                                         std::uint64_t greatest) {
  const auto number = parse_integer(text);
  if (number && *number >= least && *number <= greatest) return *number;
  return tl::unexpected{
      fmt::format("{} is not a whole number from {} to {}", quote_word(text), least, greatest)};
}

std::string format_duration(Duration duration) {
  return format_with_unit(static_cast<double>(duration.count()),
                          {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}});
}

std::string format_rate(double bits_per_second) {
  return format_with_unit(bits_per_second,
                          {{"b/s", 1}, {"kb/s", 1e3}, {"Mb/s", 1e6}, {"Gb/s", 1e9}});
}

std::string format_size(std::uint64_t bytes) {
  return format_with_unit(static_cast<double>(bytes),
                          {{"B", 1}, {"KB", 1e3}, {"MB", 1e6}, {"GB", 1e9}});
}

Parsed<bool> parse_flag(std::string_view value) {
  if (value == "1" || value == "true" || value == "yes" || value == "on") return true;
  if (value == "0" || value == "false" || value == "no" || value == "off") return false;
  return tl::unexpected{quote_word(value) + " is not 1 or 0"};
}

}  // namespace softhca
