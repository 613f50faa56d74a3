#include "block/status.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/json.hpp"
#include "core/base/words.hpp"
#include "rtrs/text.hpp"

namespace softhca::block {
namespace {

using Row = std::vector<std::string>;

double in_microseconds(rtrs::Duration duration) {
  return static_cast<double>(duration.count()) / 1e3;
}

std::string in_binary_units(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; value >= 1024; value /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", value, *prefix);
}

Row common_headings() {
  return {"PATH", "STATE", "LATENCY", "READS", "READ", "WRITES", "WRITTEN", "IN-FLIGHT"};
}

template <typename Path>
Row common_cells(const Path& path) {
  return {path.route.to_string(),
          std::string{name_of(path.state)},
          path.latency ? fmt::format("{:.0f} us", in_microseconds(*path.latency)) : "-",
          std::to_string(path.traffic.reads),
          in_binary_units(path.traffic.read_bytes),
          std::to_string(path.traffic.writes),
          in_binary_units(path.traffic.written_bytes),
          std::to_string(path.in_flight)};
}

/// The path and its state are set left, and the numbers right.
std::string as_table(const std::vector<Row>& rows, std::string_view indent) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("{}{:<{}}  {:<{}}", indent, row[0], widths[0], row[1], widths[1]);
    for (std::size_t i = 2; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

template <typename Path>
Json common_fields(const Path& path) {
  return {{"source", path.route.source ? Json(path.route.source->host()) : Json()},
          {"destination", path.route.destination.host()},
          {"port", path.route.destination.port()},
          {"device", path.device},
          {"state", name_of(path.state)},
          {"latency_us", path.latency ? Json(in_microseconds(*path.latency)) : Json()},
          {"reads", path.traffic.reads},
          {"read_bytes", path.traffic.read_bytes},
          {"writes", path.traffic.writes},
          {"written_bytes", path.traffic.written_bytes},
          {"in_flight", path.in_flight}};
}

}  // namespace

std::string as_text(const MappingStatus& status) {
  std::vector<Row> rows{common_headings()};
  rows[0].insert(rows[0].end(), {"FAILED-OVER", "RECONNECTS"});
  std::string errors;
  for (const auto& path : status.paths) {
    Row& row = rows.emplace_back(common_cells(path));
    row.insert(row.end(), {std::to_string(path.failed_over), std::to_string(path.reconnects)});
    if (path.state == rtrs::PathState::kDisconnected) {
      errors += fmt::format("  {}: {}\n", row[0], path.last_error);
    }
  }
  if (!status.stop_reason.empty()) errors += fmt::format("  Stopped: {}\n", status.stop_reason);
  const std::string place = status.nbd_socket.empty() ? "" : " at " + quote_word(status.nbd_socket);
  return fmt::format("Disk {}{}: {}, {}, {}, session {}, process {}\n{}{}", quote_word(status.disk),
                     place, in_binary_units(status.size), name_of(status.mode),
                     name_of(status.policy), rtrs::printable(status.session), getpid(),
                     as_table(rows, "  "), errors);
}

std::string as_json(const MappingStatus& status) {
  Json paths = Json::array();
  for (const auto& path : status.paths) {
    Json fields = common_fields(path);
    fields["failed_over"] = path.failed_over;
    fields["reconnects"] = path.reconnects;
    fields["failed_reconnects"] = path.failed_reconnects;
    fields["last_error"] = path.last_error.empty() ? Json() : Json(path.last_error);
    paths.push_back(fields);
  }
  return json_line({{"role", "client"},
                    {"pid", getpid()},
                    {"name", status.disk},
                    {"nbd", status.nbd_socket.empty() ? Json() : Json(status.nbd_socket)},
                    {"session", status.session},
                    {"access_mode", name_of(status.mode)},
                    {"size", status.size},
                    {"policy", name_of(status.policy)},
                    {"stopped", status.stop_reason.empty() ? Json() : Json(status.stop_reason)},
                    {"paths", paths}});
}

std::string as_text(const ServerStatus& status) {
  Row addresses;
  for (const rtrs::Address& address : status.addresses) addresses.push_back(address.to_string());
  std::string text = fmt::format("Server of {} on {}, process {}\n", quote_word(status.directory),
                                 fmt::join(addresses, " and "), getpid());
  for (const rtrs::SessionStatus& session : status.sessions) {
    text += fmt::format("  Session {}\n", rtrs::printable(session.name));
    for (const Exports::Use& disk : status.disks) {
      if (disk.session != session.name) continue;
      text += fmt::format("    Disk {}: {}, {}\n", quote_word(disk.name),
                          in_binary_units(disk.size), name_of(disk.mode));
    }
    std::vector<Row> rows{common_headings()};
    for (const auto& path : session.paths) rows.push_back(common_cells(path));
    text += as_table(rows, "    ");
  }
  return text;
}

std::string as_json(const ServerStatus& status) {
  Json addresses = Json::array();
  for (const rtrs::Address& address : status.addresses) addresses.push_back(address.to_string());
  Json sessions = Json::array();
  for (const rtrs::SessionStatus& session : status.sessions) {
    Json fields{{"name", session.name}, {"disks", Json::array()}, {"paths", Json::array()}};
    for (const Exports::Use& disk : status.disks) {
      if (disk.session != session.name) continue;
      fields["disks"].push_back(
          {{"name", disk.name}, {"access_mode", name_of(disk.mode)}, {"size", disk.size}});
    }
    for (const auto& path : session.paths) fields["paths"].push_back(common_fields(path));
    sessions.push_back(fields);
  }
  return json_line({{"role", "server"},
                    {"pid", getpid()},
                    {"dir", status.directory},
                    {"listen", addresses},
                    {"sessions", sessions}});
}

}  // namespace softhca::block
