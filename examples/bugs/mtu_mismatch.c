// Each end uses its own port's MTU. That works until a message exceeds the smaller.
#include "loopback.h"

int main(void) {
  const struct options for_a = {.mtu = IBV_MTU_512};
  const struct options for_b = {.mtu = FIXED ? IBV_MTU_512 : IBV_MTU_1024};
  struct end a, b;
  connect_ends(&a, for_a, &b, for_b);
  close_ends(&a, &b);
}
