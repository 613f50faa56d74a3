#include "config/profile_file.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/built_in_profiles.hpp"
#include "config/profile_keys.hpp"
#include "config/toml.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::adapter {
namespace {

constexpr std::uint32_t kFormatVersion = 1;
constexpr std::uint32_t kMostPorts = 8;

/// Each key parses its own text, so 64 and "64" mean the same.
std::string text_of(const toml::node& node) {
  if (const auto* value = node.as_string()) return value->get();
  if (const auto* value = node.as_integer()) return fmt::format("{}", value->get());
  if (const auto* value = node.as_floating_point()) return fmt::format("{}", value->get());
  if (const auto* value = node.as_boolean()) return value->get() ? "true" : "false";
  return node.is_array() ? "[...]" : node.is_table() ? "{...}" : "(a date)";
}

/// Fills in a profile from a document, and keeps the mistake that comes first in the file.
class ProfileReader {
 public:
  explicit ProfileReader(std::string_view source) : source_{source} {}

  Parsed<Profile> read(const toml::table& document) {
    // Another version's keys would give misleading errors.
    read_version(document);
    if (!error_.empty()) return tl::unexpected{error_};
    if (const toml::node* base = document.get("base")) read_base(*base);
    for (const auto& [key, node] : document) read_section(key.str(), node);
    if (!error_.empty()) return tl::unexpected{error_};
    return profile_;
  }

 private:
  void complain(const toml::node& node, std::string_view key, std::string_view reason) {
    const std::uint32_t line = std::max(node.source().begin.line, 1U);
    if (!error_.empty() && error_line_ <= line) return;
    error_line_ = line;
    error_ = fmt::format("{}:{}: {}: {}", source_, line, escaped(key), reason);
  }

  template <typename T>
  void check(const toml::node& node, std::string_view key, const Parsed<T>& outcome) {
    if (!outcome) complain(node, key, outcome.error());
  }

  void read_version(const toml::table& document) {
    const toml::node* version = document.get("version");
    if (version == nullptr) {
      complain(document, "version", "it is missing; begin the file with 'version = 1'");
    } else if (parse_integer(text_of(*version)) != kFormatVersion) {
      complain(*version, "version",
               quote_word(text_of(*version)) + " is not 1, the format that this softhca reads");
    }
  }

  void read_base(const toml::node& node) {
    if (const BuiltInProfile* base = find_built_in_profile(text_of(node))) {
      profile_ = *parse_profile(base->text, base->name);
      return;
    }
    complain(node, "base", not_among(text_of(node), built_in_profile_names()));
  }

  void read_section(std::string_view name, const toml::node& node) {
    const std::vector<std::string_view> known{"version",  "base",   "device",       "identity",
                                              "firmware", "limits", "capabilities", "congestion"};
    if (std::ranges::count(known, name) == 0) return complain(node, name, not_among(name, known));
    if (name == "version" || name == "base") return;
    if (name == "device") return read_devices(node);
    const toml::table* section = node.as_table();
    if (section == nullptr) return complain(node, name, fmt::format("write it as [{}]", name));
    if (name == "congestion") return read_congestion(*section);
    for (const auto& [key, value] : *section) {
      check(value, fmt::format("{}.{}", name, key.str()),
            set_profile_value(profile_, name, key.str(), text_of(value)));
    }
  }

  void read_devices(const toml::node& node) {
    profile_.devices.clear();
    if (const toml::table* only = node.as_table()) return read_device(*only);
    if (!node.is_array_of_tables()) return complain(node, "device", "write it as [[device]]");
    for (const toml::node& device : *node.as_array()) read_device(*device.as_table());
  }

  void read_device(const toml::table& table) {
    DeviceProfile device{.name = fmt::format("softhca{}", profile_.devices.size())};
    for (const auto& [key, value] : table) {
      const std::string path = fmt::format("device.{}", key.str());
      const std::string text = text_of(value);
      if (key == "name") {
        check(value, path,
              parse_profile_name(text, 63).map([&](std::string n) { device.name = std::move(n); }));
      } else if (key == "netdev") {
        check(value, path, parse_profile_name(text, 15).map([&](std::string n) {
          device.netdev = std::move(n);
        }));
      } else if (key == "ports") {
        check(value, path,
              parse_whole_number(text, 1, kMostPorts).map([&](auto n) { device.ports = n; }));
      } else {
        constexpr std::array<std::string_view, 3> kKeys{"name", "netdev", "ports"};
        complain(value, path, not_among(key.str(), kKeys));
      }
    }
    if (std::ranges::count(profile_.devices, device.name, &DeviceProfile::name) != 0) {
      complain(table.contains("name") ? *table.get("name") : table, "device.name",
               "another device is called " + quote_word(device.name));
    }
    if (profile_.devices.size() == kMostDevices) {
      complain(table, "device", fmt::format("a profile can have {} devices", kMostDevices));
    }
    profile_.devices.push_back(std::move(device));
  }

  void read_congestion(const toml::table& section) {
    if (const toml::node* offered = section.get("algorithms")) read_algorithms(*offered);
    for (const auto& [key, value] : section) {
      const std::string path = fmt::format("congestion.{}", key.str());
      if (key == "default") {
        read_default_algorithm(value);
      } else if (key != "algorithms") {
        check(value, path,
              congestion::set_parameter(profile_.congestion, key.str(), text_of(value)));
      }
    }
  }

  void read_algorithms(const toml::node& node) {
    constexpr std::string_view kKey = "congestion.algorithms";
    const toml::array* names = node.as_array();
    if (names == nullptr || names->empty()) {
      return complain(node, kKey, R"(give a list of one or more, such as ["dcqcn", "swift"])");
    }
    profile_.algorithms = 0;
    std::optional<Algorithm> first;
    for (const toml::node& name : *names) {
      check(name, kKey, parse_algorithm(text_of(name)).map([&](Algorithm algorithm) {
        profile_.algorithms |= bit_of(algorithm);
        first = first.value_or(algorithm);
      }));
    }
    if (first && (profile_.algorithms & bit_of(profile_.default_algorithm)) == 0) {
      profile_.default_algorithm = *first;
    }
  }

  void read_default_algorithm(const toml::node& node) {
    constexpr std::string_view kKey = "congestion.default";
    const auto algorithm = parse_algorithm(text_of(node));
    if (!algorithm) return complain(node, kKey, algorithm.error());
    if ((profile_.algorithms & bit_of(*algorithm)) == 0) {
      complain(node, kKey, not_among(text_of(node), offered_algorithms(profile_)));
    }
    profile_.default_algorithm = *algorithm;
  }

  std::string_view source_;
  Profile profile_;
  std::string error_;
  std::uint32_t error_line_ = 0;
};

}  // namespace

std::vector<std::string_view> offered_algorithms(const Profile& profile) {
  std::vector<std::string_view> names;
  for (const Algorithm algorithm : kImplementedAlgorithms) {
    if ((profile.algorithms & bit_of(algorithm)) != 0) names.push_back(name_of(algorithm));
  }
  return names;
}

Parsed<Profile> parse_profile(std::string_view text, std::string_view source) {
  return parse_toml(text, source).and_then([&](const toml::table& document) {
    return ProfileReader{source}.read(document);
  });
}

std::string format_profile(const Profile& profile) {
  std::string text = fmt::format("version = {}\n", kFormatVersion);
  for (const DeviceProfile& device : profile.devices) {
    text += fmt::format("\n[[device]]\nname = \"{}\"\nports = {}\n", device.name, device.ports);
    if (!device.netdev.empty()) text += fmt::format("netdev = \"{}\"\n", device.netdev);
  }
  std::string_view section;
  for (const ProfileValue& value : list_profile_values(profile)) {
    if (section != value.section) text += fmt::format("\n[{}]\n", section = value.section);
    text += fmt::format("{0} = {2}{1}{2}\n", value.key, value.text, value.is_string ? "\"" : "");
  }
  text += fmt::format("\n[congestion]\nalgorithms = [\"{}\"]\ndefault = \"{}\"\n",
                      fmt::join(offered_algorithms(profile), "\", \""),
                      name_of(profile.default_algorithm));
  for (const auto& [name, value] : congestion::list_parameters(profile.congestion)) {
    const bool is_bare = value == "true" || value == "false" || parse_plain_number(value);
    text += fmt::format("{0} = {2}{1}{2}\n", name, value, is_bare ? "" : "\"");
  }
  return text;
}

}  // namespace softhca::adapter
