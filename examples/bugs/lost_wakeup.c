// Takes one completion for each event. When two come together, it sleeps for ever.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  REQUIRE(ibv_req_notify_cq(b.cq, 0) == 0);
  for (size_t slot = 0; slot < 2; ++slot) {
    REQUIRE(post_receive(b.qp, b.mr, slot * 64, 64) == 0);
    REQUIRE(post_send(a.qp, a.mr, 64, IBV_SEND_SIGNALED) == 0);
    await_success(a.cq);
  }

  for (int received = 0; received < 2;) {
    struct ibv_cq* cq = NULL;
    void* context = NULL;
    REQUIRE(ibv_get_cq_event(b.channel, &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
    REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
    struct ibv_wc completion;
    while (ibv_poll_cq(cq, 1, &completion) == 1) {
      ++received;
      if (!FIXED) break;
    }
  }
  close_ends(&a, &b);
}
