// One end expects its own first packet sequence number (PSN), and not its peer's.
#include "loopback.h"

int main(void) {
  const struct options for_a = {.sq_psn = 100, .rq_psn = 200};
  const struct options for_b = {.sq_psn = 200, .rq_psn = FIXED ? 100 : 200};
  struct end a, b;
  connect_ends(&a, for_a, &b, for_b);
  close_ends(&a, &b);
}
