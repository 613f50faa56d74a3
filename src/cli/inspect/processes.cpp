#include "cli/inspect/processes.hpp"

#include <fstream>

#include <fmt/format.h>

#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "os/clock.hpp"
#include "os/control_socket.hpp"

namespace softhca::cli {
namespace {

constexpr Duration kPatienceWithProcess = 3s;

struct Call {
  ControlCall control;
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

/// Nothing if the process has gone without one.
std::optional<Json> await_answer(const Call& call, Instant deadline) {
  const auto answer = call.control.await_answer(deadline);
  Json process{{"pid", call.pid}, {"fabric", call.fabric}};
  if (answer) {
    const Json content = Json::parse(*answer, nullptr, false);
    if (!content.is_object()) return std::nullopt;
    process.update(content);
    return process;
  }
  if (answer.error().error != ETIMEDOUT) return std::nullopt;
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
  if (!sockets) throw command_error("cannot list sockets; is /proc mounted?");
  std::erase_if(*sockets, [](const FabricSocket& socket) { return socket.user != geteuid(); });
  return *sockets;
}

std::vector<Json> ask_processes(const ProcessSelection& selection, std::string_view request) {
  std::vector<Call> calls;
  for (const FabricSocket& socket : sockets_of_this_user()) {
    if (!socket.is_control_socket()) continue;
    if (!selection.fabric.empty() && socket.fabric != selection.fabric) continue;
    ControlCall control{socket.name};
    if (!control.is_connected()) continue;
    const int pid = control.process();
    const auto is_its_name = [&](int named) { return goes_by(pid, named); };
    if (!selection.pids.empty() && std::ranges::none_of(selection.pids, is_its_name)) continue;
    calls.push_back({std::move(control), pid, socket.fabric});
  }
  for (const int pid : selection.pids) {
    if (std::ranges::any_of(calls, [&](const Call& call) { return goes_by(call.pid, pid); }))
      continue;
    throw command_error(
        "process {} is not one of yours with a softhca device open; "
        "'softhca ps' lists them",
        pid);
  }

  for (const Call& call : calls) call.control.send(request);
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
