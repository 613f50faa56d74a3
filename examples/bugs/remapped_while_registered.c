// Keeps a registration while the address gets new pages, as a careless cache does. The adapter
// sends the old pages.
#include <sys/mman.h>

#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  char* pages = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
  struct ibv_mr* mr = ibv_reg_mr(a.pd, pages, BUFFER_SIZE, ALL_ACCESS);
  REQUIRE(mr);

  if (FIXED) REQUIRE(ibv_dereg_mr(mr) == 0);
  REQUIRE(mmap(pages, BUFFER_SIZE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0) == pages);
  if (FIXED) REQUIRE(mr = ibv_reg_mr(a.pd, pages, BUFFER_SIZE, ALL_ACCESS));

  REQUIRE(post_write(a.qp, mr, 64, b.buffer, b.mr->rkey, IBV_SEND_SIGNALED) == 0);
  await_success(a.cq);
  REQUIRE(ibv_dereg_mr(mr) == 0);
  close_ends(&a, &b);
}
