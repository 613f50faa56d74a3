// Replenishes the receives of a connection that has been torn down.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  REQUIRE(ibv_destroy_qp(b.qp) == 0);
  if (FIXED) b.qp = NULL;

  if (b.qp) post_receive(b.qp, b.mr, 0, 64);
  b.qp = NULL;
  close_ends(&a, &b);
}
