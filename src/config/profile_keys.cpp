#include "config/profile_keys.hpp"

#include <algorithm>
#include <variant>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::adapter {
namespace {

tl::unexpected<std::string> not_allowed(std::string_view text, std::string_view allowed) {
  return tl::unexpected{fmt::format("{} is not {}", quote_word(text), allowed)};
}

// Each kind of key can parse a value and print one.

struct CountKey {
  std::uint32_t Profile::* member;
  std::uint32_t least, greatest;
  bool is_hexadecimal = false;

  auto parse(std::string_view text) const { return parse_whole_number(text, least, greatest); }
  ProfileValue print(std::uint32_t value) const {
    return {.text = is_hexadecimal ? fmt::format("{:#x}", value) : fmt::format("{}", value)};
  }
};

struct FlagKey {
  bool Profile::* member;

  static Parsed<bool> parse(std::string_view text) {
    if (equal_ignoring_case(text, "true")) return true;
    if (equal_ignoring_case(text, "false")) return false;
    return not_allowed(text, "true or false");
  }
  static ProfileValue print(bool value) { return {.text = value ? "true" : "false"}; }
};

struct NameKey {
  std::string Profile::* member;

  static auto parse(std::string_view text) { return parse_profile_name(text, 63); }
  static ProfileValue print(const std::string& value) { return {.text = value, .is_string = true}; }
};

struct TimeKey {
  Duration Profile::* member;

  static Parsed<Duration> parse(std::string_view text) {
    const auto time = parse_duration(text);
    if (time && *time >= 1ms && *time <= 1h) return *time;
    return not_allowed(text, "a time from 1ms to 3600s");
  }
  static ProfileValue print(Duration value) {
    return {.text = format_duration(value), .is_string = true};
  }
};

struct SizeKey {
  std::optional<std::uint64_t> Profile::* member;

  static Parsed<std::optional<std::uint64_t>> parse(std::string_view text) {
    if (equal_ignoring_case(text, "unlimited")) return std::nullopt;
    if (const auto size = parse_size(text)) return *size;
    return not_allowed(text, "\"unlimited\" or a size such as 65536 or \"8MiB\"");
  }
  static ProfileValue print(std::optional<std::uint64_t> value) {
    return {.text = value ? fmt::format("{}", *value) : "unlimited", .is_string = !value};
  }
};

struct ProfileKey {
  std::string_view section;
  std::string_view name;
  std::variant<CountKey, FlagKey, NameKey, TimeKey, SizeKey> kind;
};

constexpr std::uint32_t kMostObjects = 1 << 24;

// Limits have the names of the fields of ibv_device_attr.
constexpr ProfileKey kProfileKeys[] = {
    {"identity", "vendor_id", CountKey{&Profile::vendor_id, 0, 0xffffff, true}},
    {"identity", "vendor_part_id", CountKey{&Profile::vendor_part_id, 0, UINT32_MAX}},
    {"identity", "hw_ver", CountKey{&Profile::hardware_version, 0, UINT32_MAX}},
    {"identity", "board_id", NameKey{&Profile::board_id}},
    {"firmware", "command_timeout", TimeKey{&Profile::command_timeout}},
    {"limits", "max_pd", CountKey{&Profile::max_domains, 1, kMostObjects}},
    {"limits", "max_mr", CountKey{&Profile::max_regions, 1, 1 << 19}},
    {"limits", "max_mw", CountKey{&Profile::max_windows, 0, 1 << 19}},
    {"limits", "max_ah", CountKey{&Profile::max_address_handles, 0, kMostObjects}},
    {"limits", "max_cq", CountKey{&Profile::max_completion_queues, 1, kMostObjects}},
    {"limits", "max_cqe", CountKey{&Profile::max_completions, 1, (1 << 22) - 1}},
    {"limits", "max_srq", CountKey{&Profile::max_shared_receive_queues, 0, kMostObjects}},
    {"limits", "max_qp", CountKey{&Profile::max_queue_pairs, 1, 1 << 20}},
    {"limits", "max_qp_wr", CountKey{&Profile::max_requests, 1, 1 << 20}},
    {"limits", "max_sge", CountKey{&Profile::max_buffers, 1, transport::kMaxSges}},
    {"limits", "max_inline_data", CountKey{&Profile::max_inline, 0, 1024}},
    {"limits", "max_qp_rd_atom", CountKey{&Profile::max_read_depth, 1, 128}},
    {"limits", "max_mcast_grp", CountKey{&Profile::max_groups, 0, 8192}},
    {"limits", "max_mcast_qp_attach", CountKey{&Profile::max_queue_pairs_per_group, 0, 8192}},
    {"limits", "max_xrcd", CountKey{&Profile::max_xrc_domains, 0, kMostObjects}},
    {"limits", "max_dm_size", CountKey{&Profile::max_device_memory, 0, 1 << 30}},
    {"limits", "locked_memory", SizeKey{&Profile::locked_memory}},
    {"capabilities", "atomics", FlagKey{&Profile::has_atomics}},
    {"capabilities", "work_request_builders", FlagKey{&Profile::has_work_request_builders}},
    {"capabilities", "extended_cqs", FlagKey{&Profile::has_extended_cqs}},
    {"capabilities", "timestamps", FlagKey{&Profile::has_timestamps}},
    {"capabilities", "xrc", FlagKey{&Profile::has_xrc}},
    {"capabilities", "windows", FlagKey{&Profile::has_windows}},
    {"capabilities", "reregistration", FlagKey{&Profile::has_reregistration}},
    {"capabilities", "null_region", FlagKey{&Profile::has_null_region}},
    {"capabilities", "on_demand_paging", FlagKey{&Profile::has_on_demand_paging}},
    {"capabilities", "device_memory", FlagKey{&Profile::has_device_memory}},
    {"capabilities", "parent_domains", FlagKey{&Profile::has_parent_domains}},
    {"capabilities", "atomic_write", FlagKey{&Profile::has_atomic_write}},
    {"capabilities", "flush", FlagKey{&Profile::has_flush}},
};

}  // namespace

Parsed<std::string> parse_profile_name(std::string_view text, std::size_t longest) {
  const auto is_allowed = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_' || letter == '-' || letter == '.';
  };
  if (!text.empty() && text.size() <= longest && text.front() != '.' &&
      std::ranges::all_of(text, is_allowed)) {
    return std::string{text};
  }
  return not_allowed(text,
                     fmt::format("a name of 1 to {} letters, digits, '_', '-' or '.'", longest));
}

std::vector<ProfileValue> list_profile_values(const Profile& profile) {
  std::vector<ProfileValue> values;
  for (const ProfileKey& key : kProfileKeys) {
    ProfileValue value =
        std::visit([&](const auto& kind) { return kind.print(profile.*kind.member); }, key.kind);
    values.push_back({key.section, key.name, std::move(value.text), value.is_string});
  }
  return values;
}

Parsed<void> set_profile_value(Profile& profile, std::string_view section, std::string_view key,
                               std::string_view text) {
  const auto assign = [&](const auto& kind) {
    return kind.parse(text).map([&](const auto& value) { profile.*kind.member = value; });
  };
  std::vector<std::string_view> names;
  for (const ProfileKey& known : kProfileKeys) {
    if (known.section != section) continue;
    if (known.name == key) return std::visit(assign, known.kind);
    names.push_back(known.name);
  }
  return tl::unexpected{not_among(key, names)};
}

}  // namespace softhca::adapter
