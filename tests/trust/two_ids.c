// A correct rdma_cm program, for sanitizers to look at. One thread connects to another.
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))

static struct rdma_cm_id* make_end(int flags) {
  const struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  struct ibv_qp_init_attr wanted = {.cap = {1, 1, 1, 1}};
  struct rdma_addrinfo* address = NULL;
  struct rdma_cm_id* id = NULL;
  REQUIRE(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address) == 0);
  REQUIRE(rdma_create_ep(&id, address, NULL, &wanted) == 0);
  rdma_freeaddrinfo(address);
  return id;
}

static void* serve(void* listener) {
  struct rdma_cm_id* id = NULL;
  REQUIRE(rdma_get_request(listener, &id) == 0 && rdma_accept(id, NULL) == 0);
  return id;
}

int main(void) {
  struct rdma_cm_id* listener = make_end(RAI_PASSIVE);
  struct rdma_cm_id* client = make_end(0);
  pthread_t thread = 0;
  void* server = NULL;
  REQUIRE(rdma_listen(listener, 1) == 0 && pthread_create(&thread, NULL, serve, listener) == 0);
  REQUIRE(rdma_connect(client, NULL) == 0 && pthread_join(thread, &server) == 0);
  rdma_destroy_ep(client);
  rdma_destroy_ep(server);
  rdma_destroy_ep(listener);
  puts("finished");
}
