// Connects and disconnects RC QPs through rdma_cm, one after another, and prints how many a second.
//
// Usage: connection_rate serve|dial ADDRESS PORT COUNT
//
// A cycle is all that a client does: it makes an id, resolves the address and the route, makes a
// QP, connects, disconnects and destroys both. The completion queue is shared, as a server's is.
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr int kResolveTimeoutMs = 2000;

void check(bool succeeded, const char* call) {
  if (succeeded) return;
  std::perror(call);
  std::exit(1);
}

class Side {
 public:
  Side() : channel_{rdma_create_event_channel()} { check(channel_, "rdma_create_event_channel"); }

  void serve(sockaddr* address, int count) {
    rdma_cm_id* listener = create_id();
    check(rdma_bind_addr(listener, address) == 0, "rdma_bind_addr");
    check(rdma_listen(listener, 0) == 0, "rdma_listen");
    for (int i = 0; i < count; ++i) {
      rdma_cm_id* id = await(RDMA_CM_EVENT_CONNECT_REQUEST);
      create_qp(id);
      check(rdma_accept(id, nullptr) == 0, "rdma_accept");
      await(RDMA_CM_EVENT_ESTABLISHED);
      await(RDMA_CM_EVENT_DISCONNECTED);
      check(rdma_disconnect(id) == 0, "rdma_disconnect");
      destroy(id);
    }
  }

  void dial(sockaddr* address) {
    rdma_cm_id* id = create_id();
    check(rdma_resolve_addr(id, nullptr, address, kResolveTimeoutMs) == 0, "rdma_resolve_addr");
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    check(rdma_resolve_route(id, kResolveTimeoutMs) == 0, "rdma_resolve_route");
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp(id);
    check(rdma_connect(id, nullptr) == 0, "rdma_connect");
    await(RDMA_CM_EVENT_ESTABLISHED);
    check(rdma_disconnect(id) == 0, "rdma_disconnect");
    await(RDMA_CM_EVENT_DISCONNECTED);
    destroy(id);
  }

 private:
  rdma_cm_id* create_id() {
    rdma_cm_id* id = nullptr;
    check(rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
    return id;
  }

  void create_qp(rdma_cm_id* id) {
    if (cq_ == nullptr) cq_ = ibv_create_cq(id->verbs, 64, nullptr, nullptr, 0);
    ibv_qp_init_attr attributes{
        .send_cq = cq_, .recv_cq = cq_, .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC};
    check(rdma_create_qp(id, nullptr, &attributes) == 0, "rdma_create_qp");
  }

  static void destroy(rdma_cm_id* id) {
    rdma_destroy_qp(id);
    rdma_destroy_id(id);
  }

  rdma_cm_id* await(rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    check(rdma_get_cm_event(channel_, &event) == 0, "rdma_get_cm_event");
    check(event->event == type, rdma_event_str(event->event));
    rdma_cm_id* id = event->id;
    rdma_ack_cm_event(event);
    return id;
  }

  rdma_event_channel* channel_;
  ibv_cq* cq_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  addrinfo* address = nullptr;
  if (argc != 5 || getaddrinfo(argv[2], argv[3], nullptr, &address) != 0) {
    std::fputs("Usage: connection_rate serve|dial ADDRESS PORT COUNT\n", stderr);
    return 2;
  }
  const int count = std::stoi(argv[4]);
  Side side;
  if (std::string{argv[1]} == "serve") {
    side.serve(address->ai_addr, count);
  } else {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) side.dial(address->ai_addr);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("%.0f\n", count / elapsed.count());
  }
  freeaddrinfo(address);
}
