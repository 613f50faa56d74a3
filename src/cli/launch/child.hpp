// Starting other programs: in place of this process, or under it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "cli/failure.hpp"
#include "cli/launch/environment.hpp"
#include "core/errors/refusal.hpp"

namespace softhca::cli {

/// Replaces this process with `program`, which is looked for as a shell would, after adding
/// `environment` to ours. Throws a Failure if that cannot be done.
[[noreturn]] void become_program(const std::vector<std::string>& program,
                                 const Environment& environment);

void add_to_own_environment(const Environment& environment);

/// Forks. The child exits with what `work` returns, or reports its Failure as main() would.
pid_t start_child(const std::function<int()>& work);

/// The file that become_program() would run.
Result<std::string> find_program(const std::string& name);
/// What become_program() throws for that errno.
Failure cannot_run(const std::string& name, int error);

/// What a shell makes of the status from waitpid().
int shell_status(int wait_status);

/// Ends this process as its child ended.
[[noreturn]] void die_by(int signal);

/// As one word for a POSIX shell.
std::string quote_for_shell(std::string_view value);

}  // namespace softhca::cli
