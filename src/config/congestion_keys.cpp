#include "config/congestion_keys.hpp"

#include "config/keys.hpp"
#include "core/base/words.hpp"

namespace softhca::congestion {
namespace {

constexpr Between<std::uint64_t> kBytes{parse_size, "256", "1073741824"};
constexpr Between<Duration> kPeriod{parse_duration, "1 us", "10 s"};
constexpr Between<Duration> kAllowance{parse_duration, "0 ns", "10 s"};
constexpr Between<double> kRate{parse_rate, "100 kb/s", "1e+04 Gb/s"};
constexpr Between<double> kShare{parse_fraction, "0.0001", "1"};
constexpr Between<double> kSteps{parse_plain_number, "0", "255"};
constexpr Between<double> kIncrease{parse_plain_number, "0.0001", "1000"};
constexpr Between<double> kAnyWindow{parse_plain_number, "0.001", "1000"};
// These two ranges keep the first below the second.
constexpr Between<double> kSmallWindow{parse_plain_number, "0.001", "1"};
constexpr Between<double> kLargeWindow{parse_plain_number, "2", "1000000"};

constexpr SettingKey<Parameters> kParameterKeys[] = {
    key_of<&Parameters::initial_window, kBytes>("initial_window"),
    key_of<&Parameters::max_window, kBytes>("max_window"),
    key_of<&Parameters::pacing_slack, kAllowance, format_duration>("pacing_slack"),
    key_of<&Parameters::cnp_interval, kPeriod, format_duration>("cnp_interval"),
    key_of<&Parameters::selective_repair, parse_flag>("selective_repair"),
    key_of<&Parameters::probe_delay, kPeriod, format_duration>("probe_delay"),
    key_of<&Parameters::loss_window, parse_flag>("loss_window"),
    key_of<&Parameters::tolerated_delay, kAllowance, format_duration>("tolerated_delay"),
    key_of<&Parameters::tolerated_loss, kShare>("tolerated_loss"),
    key_of<&Parameters::dcqcn_line_rate, kRate, format_rate>("dcqcn_line_rate"),
    key_of<&Parameters::dcqcn_min_rate, kRate, format_rate>("dcqcn_min_rate"),
    key_of<&Parameters::dcqcn_gain, kShare>("dcqcn_gain"),
    key_of<&Parameters::dcqcn_alpha_period, kPeriod, format_duration>("dcqcn_alpha_period"),
    key_of<&Parameters::dcqcn_increase_period, kPeriod, format_duration>("dcqcn_increase_period"),
    key_of<&Parameters::dcqcn_increase_bytes, kBytes>("dcqcn_increase_bytes"),
    key_of<&Parameters::dcqcn_fast_recovery_steps, kSteps>("dcqcn_fast_recovery_steps"),
    key_of<&Parameters::dcqcn_additive_increase, kRate, format_rate>("dcqcn_additive_increase"),
    key_of<&Parameters::dcqcn_hyper_increase, kRate, format_rate>("dcqcn_hyper_increase"),
    key_of<&Parameters::ldcp_alpha, kShare>("ldcp_alpha"),
    key_of<&Parameters::ldcp_beta, kShare>("ldcp_beta"),
    key_of<&Parameters::ldcp_gamma, kShare>("ldcp_gamma"),
    key_of<&Parameters::ldcp_eta, kShare>("ldcp_eta"),
    key_of<&Parameters::swift_target, kPeriod, format_duration>("swift_target"),
    key_of<&Parameters::swift_scaling_range, kAllowance, format_duration>("swift_scaling_range"),
    key_of<&Parameters::swift_scaling_min_window, kSmallWindow>("swift_scaling_min_window"),
    key_of<&Parameters::swift_scaling_max_window, kLargeWindow>("swift_scaling_max_window"),
    key_of<&Parameters::swift_min_window, kAnyWindow>("swift_min_window"),
    key_of<&Parameters::swift_increase, kIncrease>("swift_increase"),
    key_of<&Parameters::swift_beta, kShare>("swift_beta"),
    key_of<&Parameters::swift_max_decrease, kShare>("swift_max_decrease"),
};

}  // namespace

Parsed<void> set_parameter(Parameters& parameters, std::string_view name, std::string_view value) {
  for (const SettingKey<Parameters>& key : kParameterKeys) {
    if (key.name == name) return key.apply(parameters, value);
  }
  return is_not(
      name, "a congestion parameter" + did_you_mean(name, key_names<Parameters>(kParameterKeys)));
}

std::vector<std::pair<std::string_view, std::string>> list_parameters(
    const Parameters& parameters) {
  std::vector<std::pair<std::string_view, std::string>> all;
  for (const auto& key : kParameterKeys) all.emplace_back(key.name, key.format(parameters));
  return all;
}

}  // namespace softhca::congestion
