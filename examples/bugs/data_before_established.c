// A server that is not ready for a message until it has seen ESTABLISHED. The client may send as
// soon as it has the server's reply, and its data can overtake the last step of the handshake.
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include "loopback.h"

static struct rdma_cm_id* await_event(struct rdma_event_channel* channel,
                                      enum rdma_cm_event_type type) {
  struct rdma_cm_event* event = NULL;
  REQUIRE(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
  struct rdma_cm_id* id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

static struct ibv_mr* equip(struct rdma_cm_id* id, char* buffer) {
  struct ibv_qp_init_attr wanted = {.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  REQUIRE(rdma_create_qp(id, NULL, &wanted) == 0);
  struct ibv_mr* mr = ibv_reg_mr(id->pd, buffer, 64, IBV_ACCESS_LOCAL_WRITE);
  REQUIRE(mr);
  return mr;
}

int main(void) {
  static char request[64], inbox[64];
  struct rdma_event_channel* server_events = rdma_create_event_channel();
  struct rdma_event_channel* client_events = rdma_create_event_channel();
  struct rdma_cm_id *listener = NULL, *client = NULL;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  REQUIRE(server_events && rdma_create_id(server_events, &listener, NULL, RDMA_PS_TCP) == 0);
  REQUIRE(client_events && rdma_create_id(client_events, &client, NULL, RDMA_PS_TCP) == 0);
  REQUIRE(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0);
  REQUIRE(rdma_listen(listener, 1) == 0);

  REQUIRE(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 2000) == 0);
  await_event(client_events, RDMA_CM_EVENT_ADDR_RESOLVED);
  REQUIRE(rdma_resolve_route(client, 2000) == 0);
  await_event(client_events, RDMA_CM_EVENT_ROUTE_RESOLVED);
  const struct ibv_mr* request_mr = equip(client, request);
  REQUIRE(rdma_connect(client, NULL) == 0);

  struct rdma_cm_id* server = await_event(server_events, RDMA_CM_EVENT_CONNECT_REQUEST);
  const struct ibv_mr* inbox_mr = equip(server, inbox);
  REQUIRE(post_receive(server->qp, inbox_mr, 0, 64) == 0);
  bool is_ready = FIXED;
  REQUIRE(rdma_accept(server, NULL) == 0);

  await_event(client_events, RDMA_CM_EVENT_ESTABLISHED);
  REQUIRE(post_send(client->qp, request_mr, 64, IBV_SEND_SIGNALED) == 0);

  await_success(server->recv_cq);
  struct pollfd established = {.fd = server_events->fd, .events = POLLIN};
  if (poll(&established, 1, 0) == 1) is_ready = true;
  REQUIRE(is_ready);
  await_event(server_events, RDMA_CM_EVENT_ESTABLISHED);
}
