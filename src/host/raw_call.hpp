#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace softhca::host {

/// A system call for the data path: no cancellation point, no hook, and no change to errno.
/// Returns the result, or a negated error number.
template <typename... Arguments>
long raw_call(long number, Arguments... arguments) {
  const int saved = errno;
  const long result = syscall(number, arguments...);
  const int error = errno;
  errno = saved;
  return result < 0 ? -error : result;
}

}  // namespace softhca::host
