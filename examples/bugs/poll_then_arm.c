// Polls, arms and sleeps, with no second poll. A completion that comes between the poll and the
// arming raises no event.
#include <poll.h>

#include "loopback.h"

static bool has_event(struct ibv_comp_channel* channel, int milliseconds) {
  struct pollfd readable = {.fd = channel->fd, .events = POLLIN};
  return poll(&readable, 1, milliseconds) == 1;
}

static void await_completion(struct end* end) {
  struct ibv_wc completion;
  while (ibv_poll_cq(end->cq, 1, &completion) == 0) {
    REQUIRE(ibv_req_notify_cq(end->cq, 0) == 0);
    if (FIXED && ibv_poll_cq(end->cq, 1, &completion) == 1) return;

    while (!has_event(end->channel, 200)) {
      // Real code would sleep for ever. This looks whether it has been forgotten.
      if (ibv_poll_cq(end->cq, 1, &completion) == 0) continue;
      REQUIRE(has_event(end->channel, 0));
      return;
    }
    struct ibv_cq* cq = NULL;
    void* context = NULL;
    REQUIRE(ibv_get_cq_event(end->channel, &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
  }
}

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  for (int count = 0; count < 4; ++count) {
    REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, b.mr->rkey, IBV_SEND_SIGNALED) == 0);
    await_completion(&a);
  }
  close_ends(&a, &b);
}
