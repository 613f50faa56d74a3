#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <type_traits>

namespace softhca {

/// The C library's syscall() will not do, for the hooks on memory replace it. A sanitizer's calls
/// would spoil the registers.
__attribute__((no_sanitize("address", "thread", "undefined"))) inline long enter_kernel(
    long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
  long result = number;
  register long fourth asm("r10") = d;
  register long fifth asm("r8") = e;
  register long sixth asm("r9") = f;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
#else
  register long result asm("x0") = a;
  register long second asm("x1") = b;
  register long third asm("x2") = c;
  register long fourth asm("x3") = d;
  register long fifth asm("x4") = e;
  register long sixth asm("x5") = f;
  register long which asm("x8") = number;
  asm volatile("svc 0"
               : "+r"(result)
               : "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth), "r"(which)
               : "memory");
#endif
  return result;
}

/// A system call, as the kernel sees it.
struct SystemCall {
  long number = 0;
  std::array<long, 6> arguments{};

  /// Returns the result, or a negated error number.
  long make() const {
    const auto& [a, b, c, d, e, f] = arguments;
    return enter_kernel(number, a, b, c, d, e, f);
  }
};

/// Whether a system call's result is a negated error number, and not an address.
constexpr bool is_error(long result) { return result < 0 && result >= -4095; }

template <typename T>
long as_argument(T value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<long>(value);
  } else {
    return reinterpret_cast<long>(value);
  }
}

/// A system call for the data path: no cancellation point, no hook, and no change to errno.
/// Returns the result, or a negated error number.
template <typename... Arguments>
long raw_call(long number, Arguments... arguments) {
  return SystemCall{number, {as_argument(arguments)...}}.make();
}

/// The same for a call that may sleep, which a signal handler of the program would interrupt.
template <typename... Arguments>
long raw_call_through_signals(long number, Arguments... arguments) {
  for (;;) {
    if (const long result = raw_call(number, arguments...); result != -EINTR) return result;
  }
}

/// Returns a descriptor that exec() closes, or a negated error number.
inline int raw_open(const char* path, int flags = O_RDONLY) {
  return static_cast<int>(raw_call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0666));
}

}  // namespace softhca
