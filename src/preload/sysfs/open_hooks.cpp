// Every way in which the C library opens a file by name.
#include <fcntl.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "preload/interpose/next_symbol.hpp"
#include "preload/sysfs/device_files.hpp"

namespace softhca::preload {
namespace {

template <typename Call>
int open_descriptor(int directory, const char* name, int flags, Call open_elsewhere) {
  const LastLink last = (flags & O_NOFOLLOW) != 0 ? LastLink::kKeep : LastLink::kFollow;
  const DevicePath path{directory, name, last};
  return path.is_ours() ? open_device_file(path, flags) : open_elsewhere(path.c_str());
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

int flags_of_stream_mode(const char* mode) {
  const int access = std::strchr(mode, '+') != nullptr ? O_RDWR
                     : mode[0] == 'r'                  ? O_RDONLY
                                                       : O_WRONLY;
  return access | (std::strchr(mode, 'e') != nullptr ? O_CLOEXEC : 0);
}

FILE* open_stream(decltype(&fopen) real, const char* name, const char* mode) {
  const DevicePath path{AT_FDCWD, name};
  if (!path.is_ours()) return real(path.c_str(), mode);
  const int file = open_device_file(path, flags_of_stream_mode(mode));
  if (file < 0) return nullptr;
  FILE* stream = fdopen(file, mode);
  if (stream == nullptr) close(file);
  return stream;
}

/// The stream is reopened on a stand-in, whose descriptor is then replaced.
FILE* reopen_stream(decltype(&freopen) real, const char* name, const char* mode, FILE* stream) {
  const DevicePath path{AT_FDCWD, name};
  if (!path.is_ours()) return real(path.c_str(), mode, stream);
  const int flags = flags_of_stream_mode(mode);
  const int file = open_device_file(path, flags);
  if (file < 0) return nullptr;
  stream = real("/dev/null", mode, stream);
  if (stream != nullptr && dup3(file, fileno(stream), flags & O_CLOEXEC) < 0) stream = nullptr;
  close(file);
  return stream;
}

}  // namespace
}  // namespace softhca::preload

using namespace softhca::preload;

// `open` and `openat`, with the forms that _FORTIFY_SOURCE calls when there is no mode.
#define SOFTHCA_OPEN_HOOKS(open, openat)                                        \
  SOFTHCA_HOOK int open(const char* name, int flags, ...) {                     \
    va_list rest;                                                               \
    va_start(rest, flags);                                                      \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;           \
    va_end(rest);                                                               \
    return open_descriptor(AT_FDCWD, name, flags, [&](const char* path) {       \
      return SOFTHCA_NEXT(open)(path, flags, mode);                             \
    });                                                                         \
  }                                                                             \
  SOFTHCA_HOOK int openat(int directory, const char* name, int flags, ...) {    \
    va_list rest;                                                               \
    va_start(rest, flags);                                                      \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;           \
    va_end(rest);                                                               \
    return open_descriptor(directory, name, flags, [&](const char* path) {      \
      return SOFTHCA_NEXT(openat)(directory, path, flags, mode);                \
    });                                                                         \
  }                                                                             \
  SOFTHCA_HOOK int __##open##_2(const char* name, int flags) {                  \
    return open_descriptor(AT_FDCWD, name, flags, [&](const char* path) {       \
      return SOFTHCA_NEXT(__##open##_2)(path, flags);                           \
    });                                                                         \
  }                                                                             \
  SOFTHCA_HOOK int __##openat##_2(int directory, const char* name, int flags) { \
    return open_descriptor(directory, name, flags, [&](const char* path) {      \
      return SOFTHCA_NEXT(__##openat##_2)(directory, path, flags);              \
    });                                                                         \
  }

SOFTHCA_OPEN_HOOKS(open, openat)
SOFTHCA_OPEN_HOOKS(open64, openat64)

SOFTHCA_HOOK FILE* fopen(const char* name, const char* mode) {
  return open_stream(SOFTHCA_NEXT(fopen), name, mode);
}

SOFTHCA_HOOK FILE* fopen64(const char* name, const char* mode) {
  return open_stream(SOFTHCA_NEXT(fopen64), name, mode);
}

SOFTHCA_HOOK FILE* freopen(const char* name, const char* mode, FILE* stream) {
  return reopen_stream(SOFTHCA_NEXT(freopen), name, mode, stream);
}

SOFTHCA_HOOK FILE* freopen64(const char* name, const char* mode, FILE* stream) {
  return reopen_stream(SOFTHCA_NEXT(freopen64), name, mode, stream);
}
