// Never asks for a completion. That works on Soft-RoCE, which frees slots by itself.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  for (int count = 1; count <= 96; ++count) {
    const unsigned flags = FIXED && count % 8 == 0 ? IBV_SEND_SIGNALED : 0;
    REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, b.mr->rkey, flags) == 0);
    if (flags != 0) await_success(a.cq);
  }
  close_ends(&a, &b);
}
