// softhca firmware: lists the built-in profiles, and shows any profile in full.
#include <fmt/format.h>

#include "cli/failure.hpp"
#include "cli/inspect/processes.hpp"
#include "cli/inspect/table.hpp"
#include "config/built_in_profiles.hpp"
#include "config/profile_file.hpp"
#include "core/base/text.hpp"
#include "runtime/observe/profile_source.hpp"

namespace softhca::cli {
namespace {

void list_profiles(bool as_json) {
  Json profiles = Json::array();
  Table table{{"NAME", "SUMMARY"}};
  for (const adapter::BuiltInProfile& profile : adapter::built_in_profiles()) {
    profiles.push_back({{"name", profile.name}, {"summary", profile.summary}});
    table.add({std::string{profile.name}, std::string{profile.summary}});
  }
  as_json ? print_json({{"profiles", profiles}}) : fmt::print("{}", table.text());
}

Json json_of_value(const adapter::ProfileValue& value) {
  // Of the literals in a profile, only hexadecimal numbers are not JSON already.
  const auto number = parse_integer(value.literal);
  return number ? Json(*number) : Json::parse(value.literal);
}

/// With the structure and the keys of the file.
Json json_of_profile(const adapter::Profile& profile) {
  Json json{{"version", 1}};
  for (const adapter::DeviceProfile& device : profile.devices) {
    Json& table = json["device"].emplace_back();
    for (const adapter::ProfileValue& value : adapter::list_device_values(device)) {
      table[std::string{value.key}] = json_of_value(value);
    }
  }
  for (const adapter::ProfileValue& value : adapter::list_profile_values(profile)) {
    json[std::string{value.section}][std::string{value.key}] = json_of_value(value);
  }
  return json;
}

}  // namespace

Command add_firmware_command(CLI::App& softhca) {
  CLI::App* const parser = softhca.add_subcommand("firmware", "List or show firmware profiles");
  parser->require_subcommand(1);
  CLI::App* const list = parser->add_subcommand("list", "List the built-in profiles");
  CLI::App* const show = parser->add_subcommand(
      "show", "Check a profile and print all its values, as a file for --firmware");
  const auto name = std::make_shared<std::string>();
  show->add_option("PROFILE", *name,
                   "A name or a file. By default SOFTHCA_FIRMWARE, else 'default'")
      ->envname("SOFTHCA_FIRMWARE");
  const auto as_json = std::make_shared<bool>();
  for (CLI::App* action : {list, show}) action->add_flag("--json", *as_json, "Print JSON");

  const auto execute = [=](const Words&) {
    if (list->parsed()) {
      list_profiles(*as_json);
      return 0;
    }
    const adapter::Profile profile = usable(runtime::load_profile(*name));
    *as_json ? print_json(json_of_profile(profile))
             : fmt::print("{}", adapter::format_profile(profile));
    return 0;
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
