// Preloaded into perftest, which spins on gettimeofday() for 0.2 s at every message size to
// calibrate its cycle counter. With this clock that takes a twentieth, and the times that it
// prints are twenty times too long. softhca uses another clock.
#include <sys/time.h>
#include <time.h>

enum { kHaste = 20 };

__attribute__((visibility("default"))) int gettimeofday(struct timeval* restrict time,
                                                        void* restrict zone) {
  (void)zone;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const long long microseconds = now.tv_sec * 1000000LL * kHaste + now.tv_nsec * kHaste / 1000;
  *time = (struct timeval){microseconds / 1000000, microseconds % 1000000};
  return 0;
}
