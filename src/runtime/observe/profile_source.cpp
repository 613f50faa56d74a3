#include "runtime/observe/profile_source.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <fmt/format.h>

#include "config/built_in_profiles.hpp"
#include "config/cluster_file.hpp"
#include "config/profile_file.hpp"
#include "config/rail_rate.hpp"
#include "core/base/cluster_variables.hpp"
#include "core/base/words.hpp"
#include "core/faults/fault_rule.hpp"
#include "os/socket_names.hpp"
#include "os/users_file.hpp"

namespace softhca::runtime {
namespace {

constexpr std::size_t kLongestProfile = 1 << 20;

std::string why_no_profile(const std::string& name, int error) {
  const std::vector<std::string_view> names = adapter::built_in_profile_names();
  return fmt::format("{} is not {}, and cannot be read as a file: {}{}", quote_word(name),
                     list_alternatives(names), std::strerror(error), did_you_mean(name, names));
}

Parsed<void> check_rule(const std::string& text, const adapter::Profile& profile) {
  return adapter::parse_fault_rule(text).and_then([&](const auto& rule) -> Parsed<void> {
    // The hosts of a cluster may differ, and its launcher knows the devices of all.
    if (!cluster_directory().empty()) return {};
    std::vector<std::string_view> names;
    names.reserve(profile.devices.size());
    std::uint32_t most_ports = 0;
    for (const adapter::DeviceProfile& device : profile.devices) {
      names.push_back(device.name);
      if (!rule.device || rule.device == device.name)
        most_ports = std::max(most_ports, device.ports);
    }
    if (most_ports == 0) {
      return tl::unexpected{
          fmt::format("device: {} is not {}", quote_word(*rule.device), list_alternatives(names))};
    }
    if (rule.port.value_or(1) <= most_ports) return {};
    return tl::unexpected{fmt::format("port: the profile gives {} no port {}",
                                      rule.device.value_or("its devices"), *rule.port)};
  });
}

}  // namespace

Parsed<adapter::Profile> load_profile(const std::string& name_or_path) {
  if (name_or_path.empty()) return adapter::Profile{};
  if (const auto* built_in = adapter::find_built_in_profile(name_or_path)) {
    return adapter::parse_profile(built_in->text, built_in->name);
  }
  return read_users_file(name_or_path, "a profile", kLongestProfile, why_no_profile)
      .and_then([&](const std::string& text) {
        return adapter::parse_profile(text, escaped(name_or_path));
      });
}

Parsed<adapter::Profile> profile_for(const Settings& settings) {
  auto profile = load_profile(settings.firmware);
  if (!profile) return tl::unexpected{"--firmware: " + profile.error()};
  if (const char* text = std::getenv(kRailCountVariable); text != nullptr && *text != '\0') {
    const auto rails = parse_whole_number(text, 1, kMostRails);
    if (!rails) return tl::unexpected{fmt::format("{}: {}", kRailCountVariable, rails.error())};
    if (settings.netdev.empty()) attach_to_rails(*profile, *rails);
  }
  if (const char* text = std::getenv(kRailRateVariable); text != nullptr && *text != '\0') {
    const auto rate = parse_cable_rate(text);
    if (!rate) return tl::unexpected{fmt::format("{}: {}", kRailRateVariable, rate.error())};
    profile->congestion = adapt_to_rate(profile->congestion, *rate);
  }
  if (settings.algorithm) {
    if ((profile->algorithms & bit_of(*settings.algorithm)) == 0) {
      return tl::unexpected{fmt::format("--cc: the firmware profile does not offer {}; choose {}",
                                        name_of(*settings.algorithm),
                                        list_alternatives(offered_algorithms(*profile)))};
    }
    profile->default_algorithm = *settings.algorithm;
  }
  for (const std::string& text : settings.faults) {
    if (const auto checked = check_rule(text, *profile); !checked) {
      return tl::unexpected{fmt::format("--fault {}: {}", quote_word(text), checked.error())};
    }
  }
  return profile;
}

}  // namespace softhca::runtime
