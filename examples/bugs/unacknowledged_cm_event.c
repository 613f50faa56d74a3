// Destroys an rdma_cm id while it handles one of the id's events, so the destroy waits for ever.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "loopback.h"

int main(void) {
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id = NULL;
  REQUIRE(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  REQUIRE(rdma_resolve_addr(id, NULL, (struct sockaddr*)&address, 2000) == 0);

  struct rdma_cm_event* event = NULL;
  REQUIRE(rdma_get_cm_event(channel, &event) == 0);
  if (FIXED) rdma_ack_cm_event(event);
  rdma_destroy_id(id);
  rdma_destroy_event_channel(channel);
}
