#include "cli/launch/child.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include "cli/failure.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

std::vector<std::string> places_in_path(const std::string& name) {
  const char* const path = std::getenv("PATH");
  std::istringstream directories{path == nullptr ? "/bin:/usr/bin" : path};
  std::vector<std::string> files;
  for (std::string directory; std::getline(directories, directory, ':');) {
    files.push_back(fmt::format("{}/{}", directory.empty() ? "." : directory, name));
  }
  return files;
}

/// For a file that exists, and that execve() says does not.
Failure lacks_interpreter(const std::string& name, const std::string& file) {
  std::array<char, 256> line{};
  std::ifstream{file}.get(line.data(), line.size());
  std::string_view text{line.data()};
  std::string reason = "the dynamic loader that it names is not on this system";
  if (text.starts_with("#!")) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t", 2), text.size()));
    text = text.substr(0, text.find_first_of(" \t"));
    reason = fmt::format("its interpreter {} was not found{}", quote_word(text),
                         text.ends_with('\r') ? "; the script has Windows line endings" : "");
  }
  return {ExitStatus::kProgramNotFound, fmt::format("cannot run {}: {}", quote_word(name), reason)};
}

/// 0 or an errno.
int obstacle_to_running(const std::string& file) {
  if (access(file.c_str(), X_OK) != 0) return errno;
  std::error_code ignored;
  return std::filesystem::is_regular_file(file, ignored) ? 0 : EACCES;
}

}  // namespace

Failure cannot_run(const std::string& name, int error) {
  const bool searched = error == ENOENT && name.find('/') == std::string::npos;
  return {error == ENOENT ? ExitStatus::kProgramNotFound : ExitStatus::kProgramNotRunnable,
          fmt::format("cannot run {}: {}", quote_word(name),
                      searched ? "not found in PATH" : std::strerror(error))};
}

void add_to_own_environment(const Environment& environment) {
  for (const auto& [name, value] : environment) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) throw system_call_error("set the environment");
  }
}

pid_t start_child(const std::function<int()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw system_call_error("start a process");
  if (child > 0) return child;
  _exit(exit_status_of(work));
}

void become_program(const std::vector<std::string>& program, const Environment& environment) {
  add_to_own_environment(environment);
  std::vector<char*> arguments;
  arguments.reserve(program.size() + 1);
  for (const std::string& word : program) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  execvp(arguments.front(), arguments.data());

  const int error = errno;
  const std::string& name = program.front();
  if (const auto file = find_program(name); file && error == ENOENT) {
    throw lacks_interpreter(name, *file);
  }
  // execvp() also gives EACCES if it merely could not look into some directory.
  const auto exists = [](const std::string& file) { return access(file.c_str(), F_OK) == 0; };
  const bool is_absent =
      name.find('/') == std::string::npos && std::ranges::none_of(places_in_path(name), exists);
  throw cannot_run(name, is_absent ? ENOENT : error);
}

Result<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (const int error = obstacle_to_running(name)) return system_error("run it", error);
    return name;
  }
  for (const std::string& file : places_in_path(name)) {
    if (obstacle_to_running(file) == 0) return file;
  }
  return system_error("find it", ENOENT);
}

int shell_status(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

void die_by(int signal) {
  const rlimit no_core{};  // Ours would overwrite the program's.
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(signal);
  _exit(128 + signal);
}

/// Within single quotes, only a single quote means anything to the shell.
std::string quote_for_shell(std::string_view value) {
  std::string text = "'";
  for (const char letter : value) text += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return text + "'";
}

}  // namespace softhca::cli
