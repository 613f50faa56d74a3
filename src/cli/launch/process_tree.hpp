// What /proc says of the processes that run now.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace softhca::cli {

/// A file of /proc/PID. Empty if there is no such process.
std::string proc_text(pid_t process, std::string_view file);

std::vector<pid_t> all_processes();
std::vector<pid_t> threads_of(pid_t process);

/// 0 if there is no such process.
pid_t parent_of(pid_t process);
std::vector<pid_t> children_of(pid_t parent);
/// Each comes before its own descendants.
std::vector<pid_t> descendants_of(pid_t root);

}  // namespace softhca::cli
