#include "block/settings.hpp"

#include <sys/un.h>

#include "config/options.hpp"
#include "core/base/quantities.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "rtrs/checks.hpp"

namespace softhca::block {
namespace {

[[noreturn]] void refuse(const std::string& reason) { throw rtrs::Error{EINVAL, reason}; }

template <typename T>
T accepted(const Parsed<T>& parsed) {
  if (!parsed) refuse(parsed.error());
  return *parsed;
}

rtrs::Duration parse_time(std::string_view text) {
  constexpr std::chrono::years kLongest{1};
  const bool is_in_seconds = parse_plain_number(text).has_value();
  const Duration time = accepted(parse_duration(std::string{text} + (is_in_seconds ? "s" : "")));
  if (time > kLongest) refuse(quote_word(text) + " is longer than a year");
  return time;
}

std::uint32_t parse_chunk_size(std::string_view text) {
  const std::uint64_t size = accepted(parse_size(text));
  if (size < 8192 || size > 1U << 28) refuse(quote_word(text) + " is not from 8KiB to 256MiB");
  return size;
}

bool parse_switch(std::string_view text) { return accepted(parse_flag(text)); }

AccessMode parse_mode(std::string_view word) {
  constexpr std::string_view kNames[] = {"ro", "rw", "migration"};
  const auto* const found =
      std::ranges::find_if(kNames, [&](auto name) { return equal_ignoring_case(name, word); });
  if (found == std::end(kNames)) refuse(not_among(word, kNames));
  return static_cast<AccessMode>(found - kNames);
}

constexpr auto kSetInterval = [](auto& settings, std::string_view value) {
  settings.transport.heartbeat.interval = parse_time(value);
};
constexpr auto kSetTimeout = [](auto& settings, std::string_view value) {
  settings.transport.heartbeat.timeout = parse_time(value);
};
constexpr auto kSetSpin = [](auto& settings, std::string_view value) {
  settings.transport.spin = parse_time(value);
};

constexpr Key<ServeSettings> kServeKeys[] = {
    {"dir", "DIR", "Export the files and block devices in this directory",
     [](ServeSettings& s, std::string_view value) { s.directory = value; }},
    {"listen", "ADDRESS[:PORT]",
     "Listen here; repeatable. Default: port 1234 of the loopback, or with --allow of every "
     "address",
     [](ServeSettings& s, std::string_view value) {
       s.transport.listen.push_back(rtrs::Address::parse(value, kDefaultPort));
     },
     true},
    {"allow", "CIDR", "Admit clients from this network, and no others; repeatable",
     [](ServeSettings& s, std::string_view value) { s.allowed.push_back(Network::parse(value)); },
     true},
    {"read-only", nullptr, "Refuse to open any disk for writing",
     [](ServeSettings& s, std::string_view value) { s.read_only = parse_switch(value); }},
    {"queue-depth", "N", "Requests that a client may have outstanding. Default: 128",
     [](ServeSettings& s, std::string_view value) {
       s.transport.queue_depth = accepted(parse_whole_number(value, 1, UINT16_MAX));
     }},
    {"chunk-size", "SIZE", "The largest request plus 4096; a power of two. Default: 128KiB",
     [](ServeSettings& s, std::string_view value) {
       s.transport.chunk_size = parse_chunk_size(value);
     }},
    {"heartbeat-interval", "TIME", "Default: 500ms", kSetInterval},
    {"heartbeat-timeout", "TIME", "Close a path that is silent for this long. Default: 3s",
     kSetTimeout},
    {"spin", "TIME", "Poll this long for the next request before sleeping. Default: 200us",
     kSetSpin},
};

constexpr Key<MapSettings> kMapKeys[] = {
    {"path", "[SRC,]DST", "A path to the server; repeatable. DST may end in :PORT",
     [](MapSettings& s, std::string_view value) { s.transport.paths.push_back(parse_path(value)); },
     true},
    {"nbd", "SOCKET", "Offer the disk on this Unix socket",
     [](MapSettings& s, std::string_view value) {
       if (value.size() >= sizeof(sockaddr_un::sun_path)) {
         refuse(quote_word(value) + " is longer than the 107 bytes that a socket's path can have");
       }
       s.nbd_socket = value;
     }},
    {"access-mode", "MODE", "ro; rw, the only writer; or migration, the second. Default: rw",
     [](MapSettings& s, std::string_view value) { s.mode = parse_mode(value); }},
    {"policy", "POLICY", "round-robin, min-inflight or min-latency. Default: min-inflight",
     [](MapSettings& s, std::string_view value) { s.transport.policy = parse_policy_word(value); }},
    {"session", "NAME", "What the server calls this client. Default: a unique name",
     [](MapSettings& s, std::string_view value) {
       rtrs::check_session_name(value);
       s.transport.session_name = value;
     }},
    {"no-path-timeout", "TIME", "With every path down, fail I/O after this long. Default: 30s",
     [](MapSettings& s, std::string_view v) { s.transport.no_path_timeout = parse_time(v); }},
    {"connect-timeout", "TIME", "Wait this long for each answer while connecting. Default: 10s",
     [](MapSettings& s, std::string_view v) { s.transport.connect_timeout = parse_time(v); }},
    {"heartbeat-interval", "TIME", "Default: 200ms", kSetInterval},
    {"heartbeat-timeout", "TIME", "Leave a path that is silent for this long. Default: 1s",
     kSetTimeout},
    {"spin", "TIME", "Poll this long for a response before sleeping. Default: 200us", kSetSpin},
    {"invalidate-keys", nullptr, "Give each read a key that the server invalidates, as Linux does",
     [](MapSettings& s, std::string_view v) { s.transport.invalidate_keys = parse_switch(v); }},
};

template <typename Settings>
void apply_key(std::span<const Key<Settings>> keys, Settings& settings, std::string_view name,
               std::string_view value) {
  std::vector<std::string_view> names;
  for (const Key<Settings>& key : keys) {
    if (key.name == name) return key.apply(settings, value);
    names.emplace_back(key.name);
  }
  refuse("there is no setting " + quote_word(name) + did_you_mean(name, names));
}

}  // namespace

std::span<const Key<ServeSettings>> serve_keys() { return kServeKeys; }
std::span<const Key<MapSettings>> map_keys() { return kMapKeys; }

void apply(ServeSettings& settings, std::string_view key, std::string_view value) {
  apply_key(serve_keys(), settings, key, value);
}

void apply(MapSettings& settings, std::string_view key, std::string_view value) {
  if (key != "name") return apply_key(map_keys(), settings, key, value);
  settings.disk = value;
}

void check(const ServeSettings& settings) {
  if (settings.directory.empty()) refuse("no directory to export; give one with --dir DIR");
  rtrs::checked_geometry(settings.transport.queue_depth, settings.transport.chunk_size);
  rtrs::check_heartbeat(settings.transport.heartbeat);
}

void check(const MapSettings& settings) {
  if (settings.disk.empty()) refuse("no disk to map; give its NAME");
  if (settings.disk.size() > kMaxDiskName) refuse("the name of a disk has at most 254 bytes");
  if (settings.transport.paths.empty()) refuse("no path to the server; give one with --path DST");
  rtrs::check_heartbeat(settings.transport.heartbeat);
}

rtrs::Route parse_path(std::string_view text) { return rtrs::Route::parse(text, kDefaultPort); }

rtrs::Policy parse_policy_word(std::string_view word) {
  constexpr std::string_view kNames[] = {"round-robin", "min-inflight", "min-latency"};
  for (const std::string_view name : kNames) {
    if (equal_ignoring_case(name, word)) word = name;
  }
  const auto policy = rtrs::parse_policy(word);
  if (!policy) refuse(not_among(word, kNames));
  return *policy;
}

}  // namespace softhca::block
