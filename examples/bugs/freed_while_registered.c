// Frees a buffer that peers can still write to.
#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  char* buffer = calloc(1, 1000);
  struct ibv_mr* mr = ibv_reg_mr(b.pd, buffer, 1000, ALL_ACCESS);
  REQUIRE(mr);

  if (!FIXED) free(buffer);
  REQUIRE(ibv_dereg_mr(mr) == 0);
  if (FIXED) free(buffer);
  close_ends(&a, &b);
}
