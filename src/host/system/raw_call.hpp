#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <type_traits>

namespace softhca::host {

/// syscall() reads each argument as a long, and the upper half of a narrower one is undefined.
template <typename T>
auto as_argument(T value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<long>(value);
  } else {
    return value;
  }
}

/// A system call for the data path: no cancellation point, no hook, and no change to errno.
/// Returns the result, or a negated error number.
template <typename... Arguments>
long raw_call(long number, Arguments... arguments) {
  const int saved = errno;
  const long result = syscall(number, as_argument(arguments)...);
  const int error = errno;
  errno = saved;
  return result < 0 ? -error : result;
}

/// The same for a call that may sleep, which a signal handler of the program would interrupt.
template <typename... Arguments>
long raw_call_through_signals(long number, Arguments... arguments) {
  for (;;) {
    if (const long result = raw_call(number, arguments...); result != -EINTR) return result;
  }
}

}  // namespace softhca::host
