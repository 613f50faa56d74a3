// Takes an event and never acknowledges it, so destroying the CQ waits for ever.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  REQUIRE(ibv_req_notify_cq(a.cq, 0) == 0);
  REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, b.mr->rkey, IBV_SEND_SIGNALED) == 0);

  struct ibv_cq* cq = NULL;
  void* context = NULL;
  REQUIRE(ibv_get_cq_event(a.channel, &cq, &context) == 0);
  if (FIXED) ibv_ack_cq_events(cq, 1);
  await_success(cq);
  close_ends(&a, &b);
}
