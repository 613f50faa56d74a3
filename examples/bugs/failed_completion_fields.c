// Tells flushed receives by their opcode, which a failed completion does not define.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  int receives = 0;
  for (size_t slot = 1; slot <= 4; ++slot, ++receives) {
    REQUIRE(post_receive(b.qp, b.mr, slot * 64, 64) == 0);
  }
  struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
  REQUIRE(ibv_modify_qp(b.qp, &error, IBV_QP_STATE) == 0);

  for (int count = 0; count < 4; ++count) {
    const struct ibv_wc flushed = next_completion(b.cq);
    // Here a receive's wr_id is its offset, and a send's is 0.
    if (FIXED ? flushed.wr_id != 0 : flushed.opcode == IBV_WC_RECV) --receives;
  }
  REQUIRE(receives == 0);
  close_ends(&a, &b);
}
