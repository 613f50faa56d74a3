// Asks for 5 slots and uses 6. That works on adapters that round depths up.
#include "loopback.h"

int main(void) {
  enum { BATCH = 6 };
  struct end a, b;
  connect_ends(&a, (struct options){.queue_depth = FIXED ? BATCH : 5}, &b, (struct options){0});
  for (int count = 0; count < BATCH; ++count) {
    REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, b.mr->rkey, IBV_SEND_SIGNALED) == 0);
  }
  for (int count = 0; count < BATCH; ++count) await_success(a.cq);
  close_ends(&a, &b);
}
