// One end may issue more reads at once than the other has room for.
#include "loopback.h"

int main(void) {
  const struct options for_a = {.max_rd_atomic = 8};
  const struct options for_b = {.max_dest_rd_atomic = FIXED ? 8 : 1};
  struct end a, b;
  connect_ends(&a, for_a, &b, for_b);
  close_ends(&a, &b);
}
