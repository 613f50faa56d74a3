#include "host/udp/port_holder.hpp"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "base/words.hpp"
#include "host/system/files.hpp"

namespace softhca::host {
namespace {

using Fields = std::vector<std::string>;

Fields fields_of(std::string_view text, char separator) {
  Fields fields;
  for (std::size_t at = 0; (at = text.find_first_not_of(separator, at)) != text.npos;) {
    const std::size_t end = text.find(separator, at);
    fields.emplace_back(text.substr(at, end - at));
    at = end;
  }
  return fields;
}

Fields lines_of_table(const char* path) { return fields_of(read_file(path).value_or(""), '\n'); }

}  // namespace

std::string describe_port_holder(std::uint16_t port) {
  // A member of a port listens at @softhca/VERSION/USER/FABRIC/udp/PORT/BLOCK.
  for (const std::string& line : lines_of_table("/proc/thread-self/net/unix")) {
    const std::size_t name = line.find(" @softhca/");
    if (name == line.npos) continue;
    const Fields parts = fields_of(line.substr(name), '/');
    if (parts.size() == 7 && parts[4] == "udp" && parts[5] == std::to_string(port)) {
      return escaped(fmt::format("fabric \"{}\" of user {}", parts[3], parts[2]));
    }
  }

  constexpr std::size_t kUserField = 7;
  const std::string suffix = fmt::format(":{:04X}", port);
  for (const char* table : {"/proc/thread-self/net/udp", "/proc/thread-self/net/udp6"}) {
    for (const std::string& line : lines_of_table(table)) {
      const Fields fields = fields_of(line, ' ');
      if (fields.size() <= kUserField || !fields[1].ends_with(suffix)) continue;
      const std::string& user = fields[kUserField];
      return user == "0" ? "a program of root, or the kernel's Soft-RoCE"
                         : "a program of user " + user;
    }
  }
  return "another program";
}

}  // namespace softhca::host
