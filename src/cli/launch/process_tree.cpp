#include "cli/launch/process_tree.hpp"

#include <cstdlib>
#include <filesystem>
#include <map>

#include <fmt/format.h>

#include "os/files.hpp"

namespace softhca::cli {
namespace {

std::vector<pid_t> ids_listed_in(const std::string& directory) {
  std::vector<pid_t> ids;
  // The listing fails halfway if its process ends.
  std::error_code error;
  for (std::filesystem::directory_iterator entry{directory, error}, end; !error && entry != end;
       entry.increment(error)) {
    if (const pid_t id = std::atoi(entry->path().filename().c_str()); id > 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace

std::string proc_text(pid_t process, std::string_view file) {
  return read_file(fmt::format("/proc/{}/{}", process, file).c_str()).value_or("");
}

std::vector<pid_t> all_processes() { return ids_listed_in("/proc"); }

std::vector<pid_t> threads_of(pid_t process) {
  return ids_listed_in(fmt::format("/proc/{}/task", process));
}

pid_t parent_of(pid_t process) {
  const std::string status = proc_text(process, "stat");
  // The name is in brackets, and may contain anything. The state and the parent follow it.
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos ? std::atoi(&status[name_end + 3]) : 0;
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children = all_processes();
  std::erase_if(children, [&](pid_t process) { return parent_of(process) != parent; });
  return children;
}

std::vector<pid_t> descendants_of(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  for (const pid_t process : all_processes()) children.emplace(parent_of(process), process);
  std::vector<pid_t> descendants;
  for (std::vector<pid_t> parents{root}; !parents.empty();) {
    if (const auto child = children.extract(parents.back())) {
      descendants.push_back(child.mapped());
      parents.push_back(child.mapped());
    } else {
      parents.pop_back();
    }
  }
  return descendants;
}

}  // namespace softhca::cli
