// Acknowledges an event for each completion, although one event announced them all.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  REQUIRE(ibv_req_notify_cq(a.cq, 0) == 0);
  for (int count = 0; count < 2; ++count) {
    REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, b.mr->rkey, IBV_SEND_SIGNALED) == 0);
  }

  struct ibv_cq* cq = NULL;
  void* context = NULL;
  REQUIRE(ibv_get_cq_event(a.channel, &cq, &context) == 0);
  for (int count = 0; count < 2; ++count) await_success(cq);
  ibv_ack_cq_events(cq, FIXED ? 1 : 2);
  close_ends(&a, &b);
}
