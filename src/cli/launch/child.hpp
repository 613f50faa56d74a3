// Starting other programs: in place of this process, or under it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "cli/failure.hpp"
#include "cli/launch/environment.hpp"
#include "cli/launch/memory_file.hpp"
#include "core/errors/refusal.hpp"

namespace softhca::cli {

/// Replaces this process with `program`, which is looked for as a shell would, after adding
/// `environment` to ours. Throws a Failure if that cannot be done.
[[noreturn]] void become_program(const std::vector<std::string>& program,
                                 const Environment& environment);

/// The file that become_program() would run.
Result<std::string> find_program(const std::string& name);
/// What become_program() throws for that errno.
Failure cannot_run(const std::string& name, int error);

/// A program whose output is collected. It does not outlive this object, or this process.
class Child {
 public:
  Child(const std::vector<std::string>& program, const Environment& environment);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// The exit status as a shell gives it, or nothing while the program runs.
  std::optional<int> poll_status();

  /// What it has written so far, to standard output and standard error.
  std::string output() const { return output_.contents(); }

 private:
  MemoryFile output_{"output"};
  pid_t pid_ = -1;
  std::optional<int> status_;
};

/// What a shell makes of the status from waitpid().
int shell_status(int wait_status);

/// As one word for a POSIX shell.
std::string quote_for_shell(std::string_view value);

/// 0 if there is no such process.
pid_t parent_of(pid_t process);

}  // namespace softhca::cli
