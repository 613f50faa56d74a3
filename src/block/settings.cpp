#include "block/settings.hpp"

#include <sys/un.h>

#include "core/base/words.hpp"
#include "rtrs/checks.hpp"
#include "rtrs/policy.hpp"

namespace softhca::block {
namespace {

/// RTRS has no error but its exception.
template <typename Call>
auto caught(Call call) -> Parsed<decltype(call())> try {
  return Parsed<void>{}.map(call);
} catch (const rtrs::Error& error) {
  return tl::unexpected<std::string>{error.what()};
}

Parsed<Duration> parse_time(std::string_view text) {
  constexpr std::chrono::years kLongest{1};
  const bool is_in_seconds = parse_plain_number(text).has_value();
  Parsed<Duration> time = parse_duration(std::string{text} + (is_in_seconds ? "s" : ""));
  if (time && *time > kLongest) return tl::unexpected{quote_word(text) + " is longer than a year"};
  return time;
}

constexpr Between<std::uint64_t> kChunkSize{parse_size, "8KiB", "256MiB"};

Parsed<std::string_view> parse_socket_path(std::string_view text) {
  if (text.size() < sizeof(sockaddr_un::sun_path)) return text;
  return tl::unexpected{quote_word(text) +
                        " is longer than the 107 bytes that a socket's path can have"};
}

Parsed<std::string_view> parse_session_name(std::string_view text) {
  return caught([&] { rtrs::check_session_name(text); }).map([&] { return text; });
}

/// Stores a member of the options of RTRS.
template <auto kMember, auto& kParse>
constexpr auto kTransport = [](auto& settings, std::string_view text) {
  return kStore<kMember, kParse>(settings.transport, text);
};
template <auto kMember>
constexpr auto kHeartbeat = [](auto& settings, std::string_view text) {
  return kStore<kMember, parse_time>(settings.transport.heartbeat, text);
};

Parsed<void> set_directory(ServeSettings& settings, std::string_view text) {
  settings.directory = text;
  return {};
}

Parsed<void> add_listener(ServeSettings& settings, std::string_view text) {
  return caught(
      [&] { settings.transport.listen.push_back(rtrs::Address::parse(text, kDefaultPort)); });
}

Parsed<void> add_allowed(ServeSettings& settings, std::string_view text) {
  return Subnet::parse(text).map([&](const Subnet& subnet) { settings.allowed.push_back(subnet); });
}

Parsed<void> add_path(MapSettings& settings, std::string_view text) {
  return parse_path(text).map(
      [&](const rtrs::Route& path) { settings.transport.paths.push_back(path); });
}

using rtrs::ClientOptions;
using rtrs::Heartbeat;
using rtrs::ServerOptions;

constexpr SettingKey<ServeSettings> kServeKeys[] = {
    {"dir", set_directory, "DIR", "Export the files and block devices in this directory"},
    {"listen", add_listener, "ADDRESS[:PORT]",
     "Listen here; repeatable. Default: port 1234 of the loopback, or with --allow of every "
     "address",
     true},
    {"allow", add_allowed, "CIDR", "Admit clients from this network, and no others; repeatable",
     true},
    {"read-only", kStore<&ServeSettings::read_only, parse_flag>, nullptr,
     "Refuse to open any disk for writing"},
    {"queue-depth", kTransport<&ServerOptions::queue_depth, parse_count<1, UINT16_MAX>>, "N",
     "Requests that a client may have outstanding. Default: 128"},
    {"chunk-size", kTransport<&ServerOptions::chunk_size, kChunkSize>, "SIZE",
     "The largest request plus 4096; a power of two. Default: 128KiB"},
    {"heartbeat-interval", kHeartbeat<&Heartbeat::interval>, "TIME", "Default: 500ms"},
    {"heartbeat-timeout", kHeartbeat<&Heartbeat::timeout>, "TIME",
     "Close a path that is silent for this long. Default: 3s"},
    {"spin", kTransport<&ServerOptions::spin, parse_time>, "TIME",
     "Poll this long for the next request before sleeping. Default: 200us"},
};

constexpr SettingKey<MapSettings> kMapKeys[] = {
    {"path", add_path, "[SRC,]DST", "A path to the server; repeatable. DST may end in :PORT", true},
    {"nbd", kStore<&MapSettings::nbd_socket, parse_socket_path>, "SOCKET",
     "Offer the disk on this Unix socket"},
    {"access-mode", kStore<&MapSettings::mode, parse_one_of<kAccessModeNames>>, "MODE",
     "ro; rw, the only writer; or migration, the second. Default: rw"},
    {"policy", kTransport<&ClientOptions::policy, parse_policy_word>, "POLICY",
     "round-robin, min-inflight or min-latency. Default: min-inflight"},
    {"session", kTransport<&ClientOptions::session_name, parse_session_name>, "NAME",
     "What the server calls this client. Default: a unique name"},
    {"no-path-timeout", kTransport<&ClientOptions::no_path_timeout, parse_time>, "TIME",
     "With every path down, fail I/O after this long. Default: 30s"},
    {"connect-timeout", kTransport<&ClientOptions::connect_timeout, parse_time>, "TIME",
     "Wait this long for each answer while connecting. Default: 10s"},
    {"heartbeat-interval", kHeartbeat<&Heartbeat::interval>, "TIME", "Default: 200ms"},
    {"heartbeat-timeout", kHeartbeat<&Heartbeat::timeout>, "TIME",
     "Leave a path that is silent for this long. Default: 1s"},
    {"spin", kTransport<&ClientOptions::spin, parse_time>, "TIME",
     "Poll this long for a response before sleeping. Default: 200us"},
    {"invalidate-keys", kTransport<&ClientOptions::invalidate_keys, parse_flag>, nullptr,
     "Give each read a key that the server invalidates, as Linux does"},
};

template <typename Settings>
Parsed<void> apply_key(SettingKeys<Settings> keys, Settings& settings, std::string_view name,
                       std::string_view value) {
  for (const SettingKey<Settings>& key : keys) {
    if (key.name == name) return key.apply(settings, value);
  }
  return tl::unexpected{"there is no setting " + quote_word(name) +
                        did_you_mean(name, key_names<Settings>(keys))};
}

}  // namespace

SettingKeys<ServeSettings> serve_keys() { return kServeKeys; }
SettingKeys<MapSettings> map_keys() { return kMapKeys; }

Parsed<void> apply(ServeSettings& settings, std::string_view key, std::string_view value) {
  return apply_key(serve_keys(), settings, key, value);
}

Parsed<void> apply(MapSettings& settings, std::string_view key, std::string_view value) {
  if (key != "name") return apply_key(map_keys(), settings, key, value);
  settings.disk = value;
  return {};
}

Parsed<void> check(const ServeSettings& settings) {
  if (settings.directory.empty())
    return tl::unexpected<std::string>{"no directory to export; give one with --dir DIR"};
  return caught([&] {
    rtrs::checked_geometry(settings.transport.queue_depth, settings.transport.chunk_size);
    rtrs::check_heartbeat(settings.transport.heartbeat);
  });
}

Parsed<void> check(const MapSettings& settings) {
  if (settings.disk.empty()) return tl::unexpected<std::string>{"no disk to map; give its NAME"};
  if (settings.disk.size() > kMaxDiskName)
    return tl::unexpected<std::string>{"the name of a disk has at most 254 bytes"};
  if (settings.transport.paths.empty())
    return tl::unexpected<std::string>{"no path to the server; give one with --path DST"};
  return caught([&] { rtrs::check_heartbeat(settings.transport.heartbeat); });
}

Parsed<rtrs::Route> parse_path(std::string_view text) {
  return caught([&] { return rtrs::Route::parse(text, kDefaultPort); });
}

Parsed<rtrs::Policy> parse_policy_word(std::string_view word) {
  // RTRS also knows Linux's abbreviations, and only lower case.
  const auto index = parse_choice(word, rtrs::kPolicyNames);
  if (const auto policy = rtrs::parse_policy(index ? rtrs::kPolicyNames[*index] : word))
    return *policy;
  return tl::unexpected{index.error()};
}

}  // namespace softhca::block
