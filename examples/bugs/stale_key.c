// Registers a buffer anew, and leaves the peer with the old key.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  uint32_t rkey = b.mr->rkey;

  REQUIRE(ibv_dereg_mr(b.mr) == 0);
  REQUIRE(b.mr = ibv_reg_mr(b.pd, b.buffer, BUFFER_SIZE, ALL_ACCESS));
  if (FIXED) rkey = b.mr->rkey;

  REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, rkey, IBV_SEND_SIGNALED) == 0);
  await_success(a.cq);
  close_ends(&a, &b);
}
