// The options of `softhca block serve` and `map`. The launcher checks them and hands them on as
// KEY=VALUE words, to the server and to the nbdkit plugin. All three work from these tables.
#pragma once

#include "block/messages.hpp"
#include "block/subnet.hpp"
#include "config/keys.hpp"
#include "softhca/rtrs/client.hpp"
#include "softhca/rtrs/server.hpp"

namespace softhca::block {

struct ServeSettings {
  std::string directory;
  /// Empty: anyone who can reach an address that is listened on.
  std::vector<Subnet> allowed;
  bool read_only = false;
  rtrs::ServerOptions transport;
};

struct MapSettings {
  std::string disk;
  std::string nbd_socket;
  AccessMode mode = AccessMode::kReadWrite;
  rtrs::ClientOptions transport;
};

/// A key's name is that of its option, without the dashes. The value of a flag is 1 or 0.
SettingKeys<ServeSettings> serve_keys();
SettingKeys<MapSettings> map_keys();

Parsed<void> apply(ServeSettings& settings, std::string_view key, std::string_view value);
/// Besides map_keys() it takes "name", for the disk.
Parsed<void> apply(MapSettings& settings, std::string_view key, std::string_view value);
/// Checks what no single key can.
Parsed<void> check(const ServeSettings& settings);
Parsed<void> check(const MapSettings& settings);
Parsed<rtrs::Route> parse_path(std::string_view text);
Parsed<rtrs::Policy> parse_policy_word(std::string_view word);

/// For code that reports its failures as RTRS does, with an rtrs::Error.
template <typename Value>
Value accepted(const Parsed<Value>& parsed) {
  if (!parsed) throw rtrs::Error{EINVAL, parsed.error()};
  if constexpr (!std::is_void_v<Value>) return *parsed;
}

}  // namespace softhca::block
