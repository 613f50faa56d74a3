// Unmaps a region's memory before deregistering it.
#include <sys/mman.h>

#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  void* pages = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_mr* mr = ibv_reg_mr(b.pd, pages, BUFFER_SIZE, ALL_ACCESS);
  REQUIRE(mr);

  if (!FIXED) munmap(pages, BUFFER_SIZE);
  REQUIRE(ibv_dereg_mr(mr) == 0);
  if (FIXED) munmap(pages, BUFFER_SIZE);
  close_ends(&a, &b);
}
