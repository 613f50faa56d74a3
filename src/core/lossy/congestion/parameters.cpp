#include "core/lossy/congestion/parameters.hpp"

#include <algorithm>
#include <variant>

#include <fmt/format.h>

#include "core/base/words.hpp"

namespace softhca::congestion {
namespace {

template <typename T>
struct Field {
  T Parameters::* member;
  Parsed<T> (*parse)(std::string_view);
  std::string (*format)(T);
  T least;
  T greatest;
};
using AnyField = std::variant<Field<bool>, Field<double>, Field<std::uint64_t>, Field<Duration>>;

std::string format_flag(bool value) { return value ? "true" : "false"; }
std::string format_number(double value) { return fmt::format("{}", value); }
std::string format_bytes(std::uint64_t value) { return fmt::format("{}", value); }

constexpr AnyField flag(bool Parameters::* member) {
  return Field<bool>{member, parse_flag, format_flag, false, true};
}
constexpr AnyField bytes(std::uint64_t Parameters::* member) {
  return Field<std::uint64_t>{member, parse_size, format_bytes, 256, 1 << 30};
}
constexpr AnyField period(Duration Parameters::* member, Duration least = 1us) {
  return Field<Duration>{member, parse_duration, format_duration, least, 10s};
}
constexpr AnyField rate(double Parameters::* member) {
  return Field<double>{member, parse_rate, format_rate, 1e5, 1e13};
}
constexpr AnyField fraction(double Parameters::* member) {
  return Field<double>{member, parse_fraction, format_number, 0.0001, 1};
}
constexpr AnyField number(double Parameters::* member, double least, double greatest) {
  return Field<double>{member, parse_plain_number, format_number, least, greatest};
}

struct NamedField {
  std::string_view name;
  AnyField field;
};

constexpr NamedField kFields[] = {
    {"initial_window", bytes(&Parameters::initial_window)},
    {"max_window", bytes(&Parameters::max_window)},
    {"pacing_slack", period(&Parameters::pacing_slack, 0us)},
    {"cnp_interval", period(&Parameters::cnp_interval)},
    {"selective_repair", flag(&Parameters::selective_repair)},
    {"probe_delay", period(&Parameters::probe_delay)},
    {"loss_window", flag(&Parameters::loss_window)},
    {"tolerated_delay", period(&Parameters::tolerated_delay, 0us)},
    {"tolerated_loss", fraction(&Parameters::tolerated_loss)},
    {"dcqcn_line_rate", rate(&Parameters::dcqcn_line_rate)},
    {"dcqcn_min_rate", rate(&Parameters::dcqcn_min_rate)},
    {"dcqcn_gain", fraction(&Parameters::dcqcn_gain)},
    {"dcqcn_alpha_period", period(&Parameters::dcqcn_alpha_period)},
    {"dcqcn_increase_period", period(&Parameters::dcqcn_increase_period)},
    {"dcqcn_increase_bytes", bytes(&Parameters::dcqcn_increase_bytes)},
    {"dcqcn_fast_recovery_steps", number(&Parameters::dcqcn_fast_recovery_steps, 0, 255)},
    {"dcqcn_additive_increase", rate(&Parameters::dcqcn_additive_increase)},
    {"dcqcn_hyper_increase", rate(&Parameters::dcqcn_hyper_increase)},
    {"ldcp_alpha", fraction(&Parameters::ldcp_alpha)},
    {"ldcp_beta", fraction(&Parameters::ldcp_beta)},
    {"ldcp_gamma", fraction(&Parameters::ldcp_gamma)},
    {"ldcp_eta", fraction(&Parameters::ldcp_eta)},
    {"swift_target", period(&Parameters::swift_target)},
    {"swift_scaling_range", period(&Parameters::swift_scaling_range, 0us)},
    // These two ranges keep the first below the second.
    {"swift_scaling_min_window", number(&Parameters::swift_scaling_min_window, 0.001, 1)},
    {"swift_scaling_max_window", number(&Parameters::swift_scaling_max_window, 2, 1e6)},
    {"swift_min_window", number(&Parameters::swift_min_window, 0.001, 1000)},
    {"swift_increase", number(&Parameters::swift_increase, 0.0001, 1000)},
    {"swift_beta", fraction(&Parameters::swift_beta)},
    {"swift_max_decrease", fraction(&Parameters::swift_max_decrease)},
};

template <typename T>
Parsed<void> assign(Parameters& parameters, const Field<T>& field, std::string_view text) {
  const Parsed<T> value = field.parse(text);
  if (!value) return tl::unexpected{value.error()};
  if (*value < field.least || *value > field.greatest) {
    return tl::unexpected{fmt::format("{} is not from {} to {}", quote_word(text),
                                      field.format(field.least), field.format(field.greatest))};
  }
  parameters.*field.member = *value;
  return {};
}

}  // namespace

Parameters Parameters::for_hardware(double line_rate) {
  // The DCQCN paper's steps are for 40 Gb/s.
  const double speed = line_rate / 40e9;
  constexpr double kRoundTrip = 12e-6;
  return {.initial_window = static_cast<std::uint64_t>(line_rate / 8 * kRoundTrip),
          .pacing_slack = 1us,
          .cnp_interval = 50us,
          .probe_delay = 100us,
          .tolerated_delay = 10us,
          .dcqcn_line_rate = line_rate,
          .dcqcn_min_rate = 100e6 * speed,
          .dcqcn_alpha_period = 55us,
          .dcqcn_increase_period = 55us,
          .dcqcn_increase_bytes = 10'000'000,
          .dcqcn_additive_increase = 40e6 * speed,
          .dcqcn_hyper_increase = 200e6 * speed,
          .swift_target = 25us,
          .swift_scaling_range = 100us};
}

Parsed<void> set_parameter(Parameters& parameters, std::string_view name, std::string_view value) {
  const auto* const found = std::ranges::find(kFields, name, &NamedField::name);
  if (found == std::end(kFields)) {
    std::vector<std::string_view> names;
    for (const NamedField& entry : kFields) names.push_back(entry.name);
    return tl::unexpected{fmt::format("{} is not a congestion parameter{}", quote_word(name),
                                      did_you_mean(name, names))};
  }
  return std::visit([&](const auto& field) { return assign(parameters, field, value); },
                    found->field);
}

std::vector<std::pair<std::string_view, std::string>> list_parameters(
    const Parameters& parameters) {
  std::vector<std::pair<std::string_view, std::string>> all;
  const auto text_of = [&](const auto& field) { return field.format(parameters.*field.member); };
  for (const NamedField& entry : kFields) {
    all.emplace_back(entry.name, std::visit(text_of, entry.field));
  }
  return all;
}

}  // namespace softhca::congestion
