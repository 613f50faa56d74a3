// Programs close or replace descriptors that they did not open, such as when they become daemons.
// The adapter's survive that.
#include <unistd.h>

#include "os/descriptor.hpp"
#include "os/raw_call.hpp"
#include "preload/interpose/next_symbol.hpp"
#include "preload/rdma_cm/channels.hpp"

// A C library before 2.34 does not declare it.
extern "C" void closefrom(int) noexcept;  // NOLINT(readability-redundant-declaration)

namespace softhca::preload {
namespace {

/// Makes `call`, which closes or replaces `number`, or `for_adapters` if that number is ours.
template <typename Call, typename Other>
int close_number(int number, Call call, Other for_adapters) {
  {
    const ClosingGuard guard;
    if (is_adapters_descriptor(number)) return for_adapters();
    // A free number may be the adapter's next.
    if (ClosingGuard::holds_threads() && raw_call(SYS_fcntl, number, F_GETFD) < 0) return call();
  }
  // Closing a file can take long, and must not hold up the adapter.
  return call();
}

/// `duplicate` is the real call that makes `to` a copy of `from`.
template <typename Call>
int replace_descriptor(int from, int to, Call duplicate) {
  if (from == to) return duplicate();
  if (is_channel(to)) {
    const int result = duplicate();
    release_closed_channels();
    return result;
  }
  return close_number(to, duplicate, [&] {
    if (!vacate_descriptor(to)) return -1;
    const int result = duplicate();
    if (result < 0) raw_call(SYS_close, to);
    return result;
  });
}

/// Not through syscall(), which leads back here.
int close_all_in(unsigned first, unsigned last, int flags) {
  const long result = raw_call(__NR_close_range, first, last, flags);
  if (result == 0) return 0;
  errno = static_cast<int>(-result);
  return -1;
}

int close_programs_range(unsigned first, unsigned last, int flags) {
  const ClosingGuard guard;
  for (int ours = 0; (ours = next_adapters_descriptor(first)) >= 0; first = ours + 1) {
    const auto skipped = static_cast<unsigned>(ours);
    if (skipped > last) break;
    if (skipped > first && close_all_in(first, skipped - 1, flags) != 0) return -1;
    if (skipped == last) return 0;
  }
  return close_all_in(first, last, flags);
}

void close_programs_from(int first) {
  auto* real = SOFTHCA_NEXT(closefrom);
  const ClosingGuard guard;
  for (; next_adapters_descriptor(first) >= 0; ++first) {
    if (!is_adapters_descriptor(first)) raw_call(SYS_close, first);
  }
  // A program that looks for this function finds ours, also where the C library has none.
  if (real != nullptr) {
    real(first);
  } else if (close_all_in(first, ~0U, 0) != 0) {
    for (const int end = getdtablesize(); first < end; ++first) raw_call(SYS_close, first);
  }
}

}  // namespace
}  // namespace softhca::preload

using namespace softhca::preload;
using softhca::is_adapters_descriptor;

SOFTHCA_HOOK int close(int descriptor) {
  if (is_channel(descriptor) && !is_adapters_descriptor(descriptor)) release_channel(descriptor);
  auto* real = SOFTHCA_NEXT(close);
  return close_number(descriptor, [&] { return real(descriptor); }, [] { return 0; });
}

SOFTHCA_HOOK int close_range(unsigned first, unsigned last, int flags) noexcept {
  // With this flag the other threads keep their descriptors.
  constexpr int kUnshare = 1 << 1;
  const int result = close_programs_range(first, last, flags);
  if ((flags & kUnshare) == 0) release_closed_channels();
  return result;
}

SOFTHCA_HOOK void closefrom(int first) noexcept {
  close_programs_from(std::max(first, 0));
  release_closed_channels();
}

SOFTHCA_HOOK int dup2(int from, int to) noexcept {
  auto* real = SOFTHCA_NEXT(dup2);
  return replace_descriptor(from, to, [&] { return real(from, to); });
}

SOFTHCA_HOOK int dup3(int from, int to, int flags) noexcept {
  auto* real = SOFTHCA_NEXT(dup3);
  return replace_descriptor(from, to, [&] { return real(from, to, flags); });
}
