// The options of `softhca block serve` and `map`. The launcher checks them and hands them on as
// KEY=VALUE words, to the server and to the nbdkit plugin. All three work from these tables.
#pragma once

#include "block/messages.hpp"
#include "block/network.hpp"
#include "softhca/rtrs/client.hpp"
#include "softhca/rtrs/server.hpp"

namespace softhca::block {

struct ServeSettings {
  std::string directory;
  /// Empty: anyone who can reach an address that is listened on.
  std::vector<Network> allowed;
  bool read_only = false;
  rtrs::ServerOptions transport;
};

struct MapSettings {
  std::string disk;
  std::string nbd_socket;
  AccessMode mode = AccessMode::kReadWrite;
  rtrs::ClientOptions transport;
};

template <typename Settings>
struct Key {
  /// The option without its dashes.
  const char* name;
  /// Null for a flag, whose value is 1 or 0.
  const char* placeholder;
  const char* help;
  /// Stores `value`, or throws an rtrs::Error that says what is wrong with it.
  void (*apply)(Settings& settings, std::string_view value);
  bool is_repeatable = false;
};

std::span<const Key<ServeSettings>> serve_keys();
std::span<const Key<MapSettings>> map_keys();

// These throw an rtrs::Error.
void apply(ServeSettings& settings, std::string_view key, std::string_view value);
/// Besides map_keys() it takes "name", for the disk.
void apply(MapSettings& settings, std::string_view key, std::string_view value);
/// Checks what no single key can.
void check(const ServeSettings& settings);
void check(const MapSettings& settings);
rtrs::Route parse_path(std::string_view text);
rtrs::Policy parse_policy_word(std::string_view word);

}  // namespace softhca::block
