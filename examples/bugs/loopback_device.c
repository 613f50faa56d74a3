// A server that takes its device from its listener, which on Linux has none on the loopback.
// --check notes that, and --fail-on loopback-device makes it an error.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "loopback.h"

int main(void) {
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* listener = NULL;
  REQUIRE(channel && rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  REQUIRE(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0);

  struct ibv_context** devices = FIXED ? rdma_get_devices(NULL) : NULL;
  struct ibv_pd* pd = ibv_alloc_pd(devices ? devices[0] : listener->verbs);
  REQUIRE(pd && ibv_dealloc_pd(pd) == 0);

  if (devices) rdma_free_devices(devices);
  rdma_destroy_id(listener);
  rdma_destroy_event_channel(channel);
}
