// Polls once for a receive, since the sender has its completion. The acknowledgement may well leave
// before the receiver's adapter writes to the CQ.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  for (int count = 0; count < 8; ++count) {
    REQUIRE(post_receive(b.qp, b.mr, 0, 64) == 0);
    REQUIRE(post_send(a.qp, a.mr, 64, IBV_SEND_SIGNALED) == 0);
    await_success(a.cq);

    struct ibv_wc completion;
    int received = ibv_poll_cq(b.cq, 1, &completion);
    while (FIXED && received == 0) received = ibv_poll_cq(b.cq, 1, &completion);
    REQUIRE(received == 1);
  }
  close_ends(&a, &b);
}
