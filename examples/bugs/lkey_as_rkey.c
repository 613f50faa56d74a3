// Gives the peer a region's lkey. That works on adapters whose two keys are equal.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  const uint32_t key = FIXED ? b.mr->rkey : b.mr->lkey;
  REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, key, IBV_SEND_SIGNALED) == 0);
  await_success(a.cq);
  close_ends(&a, &b);
}
