#pragma once

// Null unless the program has ThreadSanitizer. "Writes" stands for all accesses.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char*,
                                                                                    int);
extern "C" [[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char*, int);
// NOLINTEND(readability-identifier-naming)

namespace softhca::preload {

/// For work that stands in for a system call. Inside write(), clang's ThreadSanitizer sees our
/// calls of malloc() and free() but neither our locks nor our frames, so no suppression can match.
class UnseenBySanitizer {
 public:
  UnseenBySanitizer() {
    if (is_needed()) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  }
  UnseenBySanitizer(const UnseenBySanitizer&) = delete;
  UnseenBySanitizer& operator=(const UnseenBySanitizer&) = delete;
  ~UnseenBySanitizer() {
    if (is_needed()) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  }

 private:
  /// If the library is itself built with the sanitizer, its work is meant to be seen.
  static bool is_needed() {
#ifdef SOFTHCA_PRIVATE_RUNTIME
    return AnnotateIgnoreWritesBegin != nullptr;
#else
    return false;
#endif
  }
};

}  // namespace softhca::preload
