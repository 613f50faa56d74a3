// Reuses a send buffer as soon as the post returns. That works while the adapter is quick.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  REQUIRE(post_receive(b.qp, b.mr, 0, 64) == 0);

  memset(a.buffer, 'A', 64);
  REQUIRE(post_send(a.qp, a.mr, 64, IBV_SEND_SIGNALED) == 0);
  if (FIXED) await_success(a.cq);
  memset(a.buffer, 'B', 64);
  if (!FIXED) await_success(a.cq);

  await_success(b.cq);
  REQUIRE(b.buffer[0] == 'A');
  close_ends(&a, &b);
}
