#include "cli/inspect/processes.hpp"

#include <tuple>

#include <fmt/format.h>

#include "cli/cluster/hosts.hpp"
#include "cli/failure.hpp"
#include "cli/launch/process_tree.hpp"
#include "os/control_socket.hpp"

namespace softhca::cli {
namespace {

constexpr Duration kPatienceWithProcess = 3s;

/// Whether `pid` is `named`, or is below it and `named` is a `softhca run` that has stayed as the
/// parent, whose pid is the one that the user's shell knows.
bool goes_by(int pid, int named) {
  if (pid == named) return true;
  if (proc_text(named, "comm") != "softhca\n") return false;
  while (pid > 1 && pid != named) pid = parent_of(pid);
  return pid == named;
}

/// Nothing if the process has gone without one.
std::optional<Json> answer_in(const ControlReply& reply) {
  const Result<std::string>& answer = reply.answer;
  Json process{{"pid", reply.process}, {"fabric", reply.socket.fabric}};
  if (!reply.socket.host.empty()) process["host"] = reply.socket.host;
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

/// Comes before any request, so that a slip in one pid changes nothing in the other processes.
void require_processes(std::vector<int> missing,
                       const std::function<bool(const FabricSocket&)>& is_selected) {
  const auto sockets = list_control_sockets();
  if (!sockets) {
    const std::string cluster = cluster_directory();
    throw cluster.empty() ? command_error("cannot list sockets; is /proc mounted?")
                          : command_error("cannot list the sockets of the cluster in {}", cluster);
  }
  for (const FabricSocket& socket : *sockets) {
    if (missing.empty() || !is_selected(socket)) continue;
    const ControlCall call{socket.name};
    if (!call.is_connected()) continue;
    std::erase_if(missing, [&](int named) { return goes_by(call.process(), named); });
  }
  if (missing.empty()) return;
  throw command_error(
      "process {} is not one of yours with a softhca device open; 'softhca ps' lists them",
      missing.front());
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
  parser.add_option("--host", selection->host, "In a cluster, only this host")->type_name("NAME");
  return selection;
}

std::vector<FabricSocket> sockets_of_this_user() {
  auto sockets = list_fabric_sockets();
  if (!sockets) throw command_error("cannot list sockets; is /proc mounted?");
  std::erase_if(*sockets, [](const FabricSocket& socket) { return socket.user != geteuid(); });
  return *sockets;
}

std::vector<Json> ask_processes(const ProcessSelection& selection, std::string_view request) {
  if (!selection.host.empty()) {
    if (count_hosts() == 0) throw usage_error("--host works only inside a cluster");
    usable(parse_host_name(selection.host, count_hosts()), "--host");
  }
  const auto is_selected = [&](const FabricSocket& socket) {
    return socket.user == geteuid() && (selection.host.empty() || socket.host == selection.host) &&
           (selection.fabric.empty() || socket.fabric == selection.fabric);
  };
  const auto is_named = [&](int pid) {
    return selection.pids.empty() ||
           std::ranges::any_of(selection.pids, [&](int named) { return goes_by(pid, named); });
  };
  require_processes(selection.pids, is_selected);

  std::vector<Json> answers;
  for (const ControlReply& reply :
       ask_control_sockets({is_selected, is_named}, request, kPatienceWithProcess)) {
    if (auto answer = answer_in(reply)) answers.push_back(std::move(*answer));
  }
  std::ranges::sort(answers, {}, [](const Json& answer) {
    // By length first, so that host9 comes before host10.
    const std::string host = answer.value("host", "");
    return std::tuple{host.size(), host, answer.value("pid", 0), answer.value("device", "")};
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

std::string label_of_process(const Json& process) {
  return fmt::format("{} ({}){}", cell_of(process, "pid"), cell_of(process, "command"),
                     process.contains("host") ? " on " + cell_of(process, "host") : "");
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
