// Sends an rkey in network byte order, and uses it at the other end as it came.
#include <arpa/inet.h>

#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  const uint32_t received = htonl(b.mr->rkey);
  const uint32_t rkey = FIXED ? ntohl(received) : received;
  REQUIRE(post_write(a.qp, a.mr, 64, b.buffer, rkey, IBV_SEND_SIGNALED) == 0);
  await_success(a.cq);
  close_ends(&a, &b);
}
