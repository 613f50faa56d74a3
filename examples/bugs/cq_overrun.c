// Posts more receives than their CQ has room for.
#include "loopback.h"

int main(void) {
  enum { BATCH = 8 };
  struct end a, b;
  connect_ends(&a, (struct options){0}, &b, (struct options){.cq_depth = FIXED ? BATCH : 3});
  for (size_t slot = 0; slot < BATCH; ++slot) REQUIRE(post_receive(b.qp, b.mr, slot * 64, 64) == 0);
  for (int count = 0; count < BATCH; ++count) {
    REQUIRE(post_send(a.qp, a.mr, 64, IBV_SEND_SIGNALED) == 0);
  }
  for (int count = 0; count < BATCH; ++count) await_success(a.cq);
  close_ends(&a, &b);
}
