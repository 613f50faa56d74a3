// Makes or accepts connections and then leaves them idle, printing each event with the time of
// the monotonic clock. It exits once all of them have ended.
//
// Usage: idle_peer listen|connect ADDRESS PORT COUNT
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr int kResolveTimeoutMs = 1000;

void check(int result, const char* call) {
  if (result == 0) return;
  std::perror(call);
  std::exit(1);
}

void print(const char* what, int status) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("%s %d %.6f\n", what, status, now.count());
  std::fflush(stdout);
}

void create_qp(rdma_cm_id* id) {
  ibv_qp_init_attr attributes{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  check(rdma_create_qp(id, nullptr, &attributes), "rdma_create_qp");
}

/// Takes the next step, and returns whether the event's connection has ended.
bool handle(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      check(rdma_resolve_route(event.id, kResolveTimeoutMs), "rdma_resolve_route");
      return false;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      create_qp(event.id);
      check(rdma_connect(event.id, nullptr), "rdma_connect");
      return false;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      create_qp(event.id);
      check(rdma_accept(event.id, nullptr), "rdma_accept");
      return false;
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_ADDR_CHANGE: return false;
    default: return true;
  }
}

}  // namespace

int main(int argc, char** argv) {
  addrinfo* address = nullptr;
  if (argc != 5 || getaddrinfo(argv[2], argv[3], nullptr, &address) != 0) {
    std::fputs("Usage: idle_peer listen|connect ADDRESS PORT COUNT\n", stderr);
    return 2;
  }
  const bool listens = std::string{argv[1]} == "listen";
  const int count = std::stoi(argv[4]);
  rdma_event_channel* channel = rdma_create_event_channel();
  check(channel == nullptr ? -1 : 0, "rdma_create_event_channel");

  for (int i = 0; i < (listens ? 1 : count); ++i) {
    rdma_cm_id* id = nullptr;
    check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    if (listens) {
      check(rdma_bind_addr(id, address->ai_addr), "rdma_bind_addr");
      check(rdma_listen(id, 0), "rdma_listen");
      print("LISTENING", 0);
    } else {
      check(rdma_resolve_addr(id, nullptr, address->ai_addr, kResolveTimeoutMs),
            "rdma_resolve_addr");
    }
  }
  freeaddrinfo(address);

  for (int ended = 0; ended < count;) {
    rdma_cm_event* event = nullptr;
    check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
    print(rdma_event_str(event->event), event->status);
    ended += handle(*event) ? 1 : 0;
    rdma_ack_cm_event(event);
  }
}
