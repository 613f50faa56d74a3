// A program may close numbers that it did not open, and cannot know that one of the adapter's
// threads is opening a descriptor at that moment. These two guards exclude each other. Neither
// waits for more than a second, since a signal handler may have interrupted what the other side
// needs.
//
// They allocate nothing, keep errno, and do nothing inside another guard of the same thread.
#pragma once

namespace softhca {

/// Covers the time for which a descriptor of ours is open without being a Descriptor. It holds up
/// the program only on the adapter's own threads: between its own, the program must keep order
/// anyway.
class OpeningGuard {
 public:
  OpeningGuard();
  OpeningGuard(const OpeningGuard&) = delete;
  OpeningGuard& operator=(const OpeningGuard&) = delete;
  ~OpeningGuard();

  /// Whether this thread may have a descriptor that is no Descriptor yet.
  static bool is_thread_covered();
};

/// While one lives, the adapter's threads open and close nothing, and all that they have open is a
/// Descriptor, but for the files of libdw. Safe in a signal handler.
class ClosingGuard {
 public:
  ClosingGuard() { begin(); }
  ClosingGuard(const ClosingGuard&) = delete;
  ClosingGuard& operator=(const ClosingGuard&) = delete;
  ~ClosingGuard() { end(); }

  /// For the handlers of fork(), which share no scope.
  static void begin();
  static void end();
  /// False if the adapter has no thread to hold up.
  static bool holds_threads();
};

/// Call first on each of the adapter's threads.
void guard_descriptors_of_this_thread();
/// For a forked child, which has none of the threads that held guards.
void forget_descriptor_guards();

}  // namespace softhca
