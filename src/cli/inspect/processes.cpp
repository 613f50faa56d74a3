#include "cli/inspect/processes.hpp"

#include <poll.h>

#include <fstream>

#include <fmt/format.h>

#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "os/clock.hpp"
#include "os/local_socket.hpp"
#include "runtime/observe/control_socket.hpp"

namespace softhca::cli {
namespace {

constexpr Duration kPatienceWithProcess = 3s;

struct Call {
  Descriptor connection;
  int pid;
  std::string fabric;
};

/// Whether `pid` is `named`, or is below it and `named` is a `softhca run` that has stayed as the
/// parent, whose pid is the one that the user's shell knows.
bool goes_by(int pid, int named) {
  if (pid == named) return true;
  std::string name;
  std::getline(std::ifstream{fmt::format("/proc/{}/comm", named)}, name);
  if (name != "softhca") return false;
  while (pid > 1 && pid != named) pid = parent_of(pid);
  return pid == named;
}

bool is_readable_by(const Descriptor& connection, Instant deadline) {
  pollfd readable{.fd = connection.get(), .events = POLLIN};
  const auto patience = std::max<std::int64_t>((deadline - now()) / 1ms, 0);
  return poll(&readable, 1, static_cast<int>(patience)) == 1;
}

struct Answer {
  bool is_provisional;
  Json content;
};
enum class Silence : std::uint8_t { kGone, kUnresponsive };

/// `deadline` is for the first piece.
tl::expected<Answer, Silence> read_answer(const Descriptor& connection, Instant deadline) {
  std::string text;
  std::array<std::uint8_t, 1 + runtime::kLongestControlPiece> reply{};
  do {
    if (!is_readable_by(connection, deadline)) return tl::unexpected{Silence::kUnresponsive};
    std::vector<Descriptor> ignored;
    const long size = receive_message(connection, reply, ignored);
    if (size <= 0) return tl::unexpected{Silence::kGone};
    text.append(reinterpret_cast<const char*>(&reply[1]), size - 1);
    deadline = now() + kPatienceWithProcess;
  } while (runtime::ControlReply{reply[0]} == runtime::ControlReply::kMoreFollows);

  Json content = Json::parse(text, nullptr, false);
  if (!content.is_object()) return tl::unexpected{Silence::kGone};
  return Answer{runtime::ControlReply{reply[0]} == runtime::ControlReply::kProvisional,
                std::move(content)};
}

/// Nothing if the process has gone without one.
std::optional<Json> await_answer(const Call& call, Instant deadline) {
  auto answer = read_answer(call.connection, deadline);
  if (!answer && answer.error() == Silence::kGone) return std::nullopt;
  if (answer && answer->is_provisional) {
    if (auto last = read_answer(call.connection, deadline)) answer = std::move(last);
  }

  Json process{{"pid", call.pid}, {"fabric", call.fabric}};
  if (answer) {
    process.update(answer->content);
    return process;
  }
  process["state"] = "unresponsive";
  process["counters"] = Json::object();
  for (const char* list : {"faults", "qps", "cqs", "regions", "cm_ids"}) {
    process[list] = Json::array();
  }
  return process;
}

}  // namespace

std::shared_ptr<ProcessSelection> add_selection_options(CLI::App& parser,
                                                        const std::string& fabric_help) {
  auto selection = std::make_shared<ProcessSelection>();
  parser.add_option("--fabric", selection->fabric, fabric_help)->type_name("NAME");
  parser
      .add_option("--pid", selection->pids,
                  "Only this process, or those under this softhca run. Repeatable")
      ->type_name("N")
      ->allow_extra_args(false);
  return selection;
}

std::vector<FabricSocket> sockets_of_this_user() {
  auto sockets = list_fabric_sockets();
  if (!sockets) throw Failure{ExitStatus::kFailed, "cannot list sockets; is /proc mounted?"};
  std::erase_if(*sockets, [](const FabricSocket& socket) { return socket.user != geteuid(); });
  return *sockets;
}

std::vector<Json> ask_processes(const ProcessSelection& selection, std::string_view request) {
  std::vector<Call> calls;
  for (const FabricSocket& socket : sockets_of_this_user()) {
    if (!socket.is_control_socket()) continue;
    if (!selection.fabric.empty() && socket.fabric != selection.fabric) continue;
    Descriptor connection = connect_to(socket.name);
    if (!connection) continue;
    const int pid = peer_process(connection);
    const auto is_its_name = [&](int named) { return goes_by(pid, named); };
    if (!selection.pids.empty() && std::ranges::none_of(selection.pids, is_its_name)) continue;
    calls.push_back({std::move(connection), pid, socket.fabric});
  }
  for (const int pid : selection.pids) {
    if (std::ranges::any_of(calls, [&](const Call& call) { return goes_by(call.pid, pid); }))
      continue;
    throw Failure{ExitStatus::kFailed,
                  fmt::format("process {} is not one of yours with a softhca device open; "
                              "'softhca ps' lists them",
                              pid)};
  }

  const Bytes bytes{reinterpret_cast<const std::uint8_t*>(request.data()), request.size()};
  for (const Call& call : calls) send_message(call.connection, std::array{bytes});
  const Instant deadline = now() + kPatienceWithProcess;
  std::vector<Json> answers;
  for (const Call& call : calls) {
    if (auto answer = await_answer(call, deadline)) answers.push_back(std::move(*answer));
  }
  std::ranges::sort(answers, {}, [](const Json& answer) {
    return std::pair{answer.value("pid", 0), answer.value("device", "")};
  });
  return answers;
}

bool is_responsive(const Json& process) { return process.at("state") != "unresponsive"; }

bool warn_of_unresponsive(const std::vector<Json>& processes) {
  for (const Json& process : processes) {
    if (is_responsive(process)) continue;
    fmt::print(stderr, "softhca: process {} does not answer; is it stopped?\n",
               cell_of(process, "pid"));
  }
  return std::ranges::all_of(processes, is_responsive);
}

std::string cell_of(const Json& object, const char* key) {
  const auto member = object.find(key);
  if (member == object.end()) return "-";
  return member->is_string() ? member->get<std::string>() : member->dump();
}

std::string hex_cell_of(const Json& object, const char* key) {
  return object.contains(key) ? fmt::format("{:#x}", object.at(key).get<std::uint64_t>()) : "-";
}

std::string peer_cell_of(const Json& qp) {
  if (!qp.contains("peer_address")) return "-";
  return cell_of(qp, "peer_address") + ' ' + hex_cell_of(qp, "peer_qp");
}

void print_json(const Json& value) {
  fmt::print("{}\n", value.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace softhca::cli
