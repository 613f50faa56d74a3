// Takes the last byte of a write for proof that all of it has landed. Verbs promises no order
// within a write.
#include <pthread.h>
#include <sched.h>

#include "loopback.h"

static void* read_when_complete(void* reader) {
  struct end* end = reader;
  const volatile char* message = end->buffer;
  if (FIXED) await_success(end->cq);
  while (message[1023] == 0) sched_yield();
  REQUIRE(message[0] == 'A');
  return NULL;
}

int main(void) {
  struct end a, b;
  connect_with_defaults(&a, &b);
  REQUIRE(post_receive(b.qp, b.mr, 0, 0) == 0);
  pthread_t reader;
  REQUIRE(pthread_create(&reader, NULL, read_when_complete, &b) == 0);

  memset(a.buffer, 'A', 1024);
  REQUIRE(post_write(a.qp, a.mr, 1024, b.buffer, b.mr->rkey, 0) == 0);
  // A receive's completion vouches for the writes before it.
  if (FIXED) REQUIRE(post_send(a.qp, a.mr, 0, 0) == 0);
  pthread_join(reader, NULL);
  close_ends(&a, &b);
}
