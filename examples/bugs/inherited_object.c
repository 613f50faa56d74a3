// Lets a child clean up what it has inherited. On a real adapter that destroys the parent's QP.
#include <sys/wait.h>
#include <unistd.h>

#include "loopback.h"

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  const pid_t child = fork();
  if (child == 0) {
    if (!FIXED) ibv_destroy_qp(a.qp);
    _exit(0);
  }
  REQUIRE(waitpid(child, NULL, 0) == child);
  close_ends(&a, &b);
}
