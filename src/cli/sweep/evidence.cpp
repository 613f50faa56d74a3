#include "cli/sweep/evidence.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/cluster/directory.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/memory_file.hpp"
#include "cli/launch/process_tree.hpp"
#include "core/base/cluster_variables.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

/// What the process takes for its own id. In a cluster that is not the one that we see.
int own_pid_of(pid_t process) {
  const std::string status = proc_text(process, "status");
  for (const std::string_view line : split(status, '\n')) {
    if (!line.starts_with("NSpid:")) continue;
    return static_cast<int>(parse_integer(split(line, '\t').back()).value_or(0));
  }
  return process;
}

/// By name, so that every run lists them alike.
std::multimap<std::string, pid_t> device_users_below(pid_t root,
                                                     const runtime::RunJournal& journal) {
  std::map<int, std::string> names;
  for (std::uint32_t index = 0; const auto& process : journal.processes()) {
    names[process.pid] = journal.name_of(index++);
  }
  std::multimap<std::string, pid_t> users;
  for (const pid_t process : descendants_of(root)) {
    const auto name = names.find(own_pid_of(process));
    // One that has ended, and has yet to be waited for, has no maps.
    if (name != names.end() && !proc_text(process, "maps").empty()) {
      users.emplace(name->second, process);
    }
  }
  return users;
}

/// Moves to where the process's sockets are: its network namespace, or its cluster's directory.
/// Only later children are in the pid namespace. Returns the id that the process has there.
pid_t move_beside(pid_t process) {
  const pid_t own_pid = own_pid_of(process);
  const bool is_in_cluster =
      own_pid != process &&
      access(fmt::format("/proc/{}/root{}", process, kClusterDirectory).c_str(), F_OK) == 0;
  std::vector<const char*> kinds{"user", "net"};
  if (is_in_cluster) {
    // The mounts come last, since they bring another /proc.
    kinds.insert(kinds.end(), {"pid", "mnt"});
    setenv(kClusterVariable, kClusterDirectory, 1);
  }
  // Any of them may fail where we are in that namespace already.
  for (const char* kind : kinds) {
    setns(open(fmt::format("/proc/{}/ns/{}", process, kind).c_str(), O_RDONLY | O_CLOEXEC), 0);
  }
  return is_in_cluster ? own_pid : process;
}

/// What `softhca ps` says about it.
std::string objects_of(pid_t process) {
  const MemoryFile output{"objects"};
  const pid_t child = start_child([&] {
    const std::string pid = std::to_string(move_beside(process));
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    start_child([&] {
      execl("/proc/self/exe", "softhca", "ps", "--pid", pid.c_str(), nullptr);
      return 1;
    });
    wait(nullptr);
    return 0;
  });
  waitpid(child, nullptr, 0);
  std::string text;
  std::istringstream lines{output.contents()};
  for (std::string line; std::getline(lines, line);) text += "  " + escaped(line) + '\n';
  return text;
}

/// The file that holds an address, and how far into its first mapping that is.
std::optional<std::pair<std::string, std::uintptr_t>> locate(std::uint64_t address,
                                                             std::string_view maps) {
  std::map<std::string_view, std::uint64_t> starts;
  for (const std::string_view line : split(maps, '\n')) {
    const std::size_t slash = line.find('/');
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    if (slash == std::string_view::npos ||
        std::sscanf(std::string{line}.c_str(), "%" SCNx64 "-%" SCNx64, &start, &end) != 2) {
      continue;
    }
    const auto [path, base] = *starts.emplace(line.substr(slash), start).first;
    if (address >= start && address < end) return std::pair{std::string{path}, address - base};
  }
  return std::nullopt;
}

bool is_softhcas(std::string_view module) {
  return module.substr(module.rfind('/') + 1).starts_with("libsofthca");
}

/// The program's calls, innermost first. A thread that spins is at another line of its innermost
/// function each time that it is looked at, so `is_running` leaves that line out.
std::string calls_in(std::span<const check::Frame> frames, bool is_running) {
  const check::Frame* const innermost = check::programs_frame(frames);
  if (innermost == nullptr) return {};
  std::string calls = is_running ? innermost->function : check::place_of(*innermost);
  for (const check::Frame& frame : frames.subspan(innermost - frames.data() + 1)) {
    calls += ' ' + check::place_of(frame);
  }
  return calls;
}

}  // namespace

const std::vector<check::Frame>& EvidenceReader::frames_at(const std::string& module,
                                                           std::uintptr_t offset) {
  const auto [known, is_new] = known_.try_emplace({module, offset});
  if (is_new) known->second = symbolizer_.frames_at(module, offset);
  return known->second;
}

std::vector<check::Frame> EvidenceReader::frames_of(std::span<const std::uint64_t> return_addresses,
                                                    std::string_view maps) {
  std::vector<std::pair<std::string, std::uintptr_t>> places;
  for (const std::uint64_t address : return_addresses) {
    // The byte before a return address belongs to the call.
    const auto place = locate(address - 1, maps);
    if (!place) continue;
    // Of softhca's functions, only the one that the program called means anything to its author.
    if (!places.empty() && is_softhcas(place->first) && is_softhcas(places.back().first)) {
      places.pop_back();
    }
    places.push_back(*place);
  }

  std::vector<check::Frame> frames;
  for (const auto& [module, offset] : places) {
    const std::vector<check::Frame>& found = frames_at(module, offset);
    if (is_softhcas(module)) {
      const std::string& function = found.back().function;
      const bool is_export = !function.empty() && function.find("::") == std::string::npos;
      frames.push_back({.function = is_export ? function : "the adapter", .module = module});
    } else {
      frames.insert(frames.end(), found.begin(), found.end());
    }
    if (frames.back().function == "main") break;
  }
  return frames;
}

std::vector<Crash> EvidenceReader::of_crashes(const runtime::RunJournal& journal) {
  std::vector<Crash> crashes;
  for (const runtime::RunJournal::Crash& crash : journal.crashes()) {
    if (crash.signal == 0) continue;
    const std::vector<check::Frame> frames =
        frames_of(crash.return_addresses, runtime::text_within(crash.maps));
    const std::string process = quote_word(journal.name_of(crash.process));
    crashes.push_back(
        {crash.signal,
         {.symptom = fmt::format("{} at {}", process, check::brief_stack_text(frames)),
          .place = frames.empty() ? process : calls_in(frames, false),
          .text =
              fmt::format("  {} crashed at:{}\n", process, check::stack_text(frames, "    "))}});
  }
  return crashes;
}

Evidence EvidenceReader::of_hang(pid_t root, const runtime::RunJournal& journal) {
  constexpr std::size_t kMostInSymptom = 2;
  Evidence evidence;
  std::set<std::string> places;
  std::vector<std::string> waits;
  for (const auto& [name, process] : device_users_below(root, journal)) {
    const std::string maps = proc_text(process, "maps");
    const auto threads = check::DebugInfo::stacks_of_threads(process);
    if (threads.empty()) {
      evidence.text += fmt::format("  {} has no stacks: they need libdw, and leave to use ptrace\n",
                                   quote_word(name));
    }
    for (const auto& [thread, return_addresses] : threads) {
      const std::string title{trim(proc_text(process, fmt::format("task/{}/comm", thread)))};
      if (thread != process && title.starts_with("softhca")) continue;
      const std::vector<check::Frame> frames = frames_of(return_addresses, maps);
      places.insert(calls_in(frames, true));
      evidence.text += fmt::format("  {}, thread {} ({}), is at:{}\n", quote_word(name), thread,
                                   escaped(title), check::stack_text(frames, "    "));
      if (thread == process && waits.size() < kMostInSymptom) {
        waits.push_back(fmt::format("{} at {}", quote_word(name), check::brief_stack_text(frames)));
      }
    }
    evidence.text += objects_of(process);
  }
  evidence.symptom = fmt::format("{}", fmt::join(waits, "; "));
  evidence.place = fmt::format("{}", fmt::join(places, "; "));
  return evidence;
}

}  // namespace softhca::cli
