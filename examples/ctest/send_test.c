// An ordinary verbs test, which knows nothing of softhca: a hundred messages arrive intact.
#include "../bugs/loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  for (int round = 1; round <= 100; ++round) {
    memset(a.buffer, round, BUFFER_SIZE);
    REQUIRE(post_receive(b.qp, b.mr, 0, BUFFER_SIZE) == 0);
    REQUIRE(post_send(a.qp, a.mr, BUFFER_SIZE, IBV_SEND_SIGNALED) == 0);
    await_success(a.cq);
    await_success(b.cq);
    REQUIRE(memcmp(a.buffer, b.buffer, BUFFER_SIZE) == 0);
  }
  close_ends(&a, &b);
}
