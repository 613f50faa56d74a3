#include "os/socket_tables.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "os/files.hpp"

namespace softhca {

std::vector<IpSocket> sockets_at_port(std::string_view protocol, std::uint16_t port) {
  constexpr std::size_t kLocalAddressColumn = 1;
  constexpr std::size_t kStateColumn = 3;
  constexpr std::size_t kUserColumn = 7;
  constexpr std::string_view kListenState = "0A";
  const std::string suffix = fmt::format(":{:04X}", port);

  std::vector<IpSocket> sockets;
  for (const char* family : {"", "6"}) {
    const std::string path = fmt::format("/proc/thread-self/net/{}{}", protocol, family);
    const std::string table = read_file(path.c_str()).value_or("");
    for (const std::string_view line : split(table, '\n')) {
      const auto columns = split(line, ' ');
      if (columns.size() <= kUserColumn || !columns[kLocalAddressColumn].ends_with(suffix))
        continue;
      if (const auto user = parse_integer(columns[kUserColumn])) {
        sockets.push_back({.user = *user, .is_listening = columns[kStateColumn] == kListenState});
      }
    }
  }
  return sockets;
}

std::optional<std::set<std::string>> abstract_names(std::string_view prefix) {
  const auto table = read_file("/proc/thread-self/net/unix");
  if (!table) return std::nullopt;
  constexpr std::string_view kMark = " @";
  std::set<std::string> names;
  for (const std::string_view line : split(*table, '\n')) {
    const std::size_t mark = line.find(kMark);
    if (mark == line.npos) continue;
    const std::string_view name = line.substr(mark + kMark.size());
    if (name.starts_with(prefix)) names.emplace(name);
  }
  return names;
}

}  // namespace softhca
