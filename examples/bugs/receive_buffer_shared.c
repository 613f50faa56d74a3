// Posts one buffer to two receives, so a second message would overwrite the first.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  for (size_t slot = 0; slot < 2; ++slot) {
    REQUIRE(post_receive(b.qp, b.mr, FIXED ? slot * 64 : 0, 64) == 0);
  }
  close_ends(&a, &b);
}
