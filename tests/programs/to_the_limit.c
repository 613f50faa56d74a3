// Takes one of the limits in docs/limits.md to its edge, and prints what happened.
// test_limits.py knows where each edge should be.

#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MUST(condition)                                         \
  do {                                                          \
    if (!(condition)) {                                         \
      fprintf(stderr, "%s: %s\n", #condition, strerror(errno)); \
      exit(1);                                                  \
    }                                                           \
  } while (0)

static struct ibv_context* context;
static struct ibv_pd* domain;
static struct ibv_cq* completions;

static bool is(const char* word, const char* other) { return strcmp(word, other) == 0; }

static void open_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  MUST(devices != NULL && devices[0] != NULL);
  context = ibv_open_device(devices[0]);
  MUST(context != NULL);
  ibv_free_device_list(devices);
  domain = ibv_alloc_pd(context);
  completions = ibv_create_cq(context, 1 << 15, NULL, NULL, 0);
  MUST(domain != NULL && completions != NULL);
}

static struct ibv_qp* make_qp(enum ibv_qp_type type, struct ibv_qp_cap capacities) {
  struct ibv_qp_init_attr attributes = {
      .send_cq = completions, .recv_cq = completions, .cap = capacities, .qp_type = type};
  return ibv_create_qp(domain, &attributes);
}

static struct ibv_ah_attr way_to_self(void) {
  struct ibv_ah_attr way = {.grh.sgid_index = 1, .is_global = 1, .port_num = 1};
  MUST(ibv_query_gid(context, 1, 1, &way.grh.dgid) == 0);
  return way;
}

/// An unreliable connection to itself, so that a send completes as soon as it has left.
static struct ibv_qp* make_loop(uint32_t depth) {
  struct ibv_qp* qp = make_qp(IBV_QPT_UC, (struct ibv_qp_cap){depth, 1, 1, 1, 0});
  MUST(qp != NULL);
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                   .path_mtu = IBV_MTU_4096,
                                   .dest_qp_num = qp->qp_num,
                                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                   .ah_attr = way_to_self(),
                                   .port_num = 1};
  const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  const int peer = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  MUST(ibv_modify_qp(qp, &attributes, init) == 0);
  attributes.qp_state = IBV_QPS_RTR;
  MUST(ibv_modify_qp(qp, &attributes, peer) == 0);
  attributes.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
  return qp;
}

static struct ibv_wc next_completion(void) {
  struct ibv_wc completion;
  while (ibv_poll_cq(completions, 1, &completion) == 0) {
  }
  return completion;
}

static bool make_object(const char* kind) {
  static char byte;
  static struct ibv_ah_attr way;
  if (!way.is_global) way = way_to_self();
  struct ibv_srq_init_attr shared = {.attr = {.max_wr = 1, .max_sge = 1}};
  if (is(kind, "pd")) return ibv_alloc_pd(context) != NULL;
  if (is(kind, "cq")) return ibv_create_cq(context, 1, NULL, NULL, 0) != NULL;
  if (is(kind, "mr")) return ibv_reg_mr(domain, &byte, 1, 0) != NULL;
  if (is(kind, "mw")) return ibv_alloc_mw(domain, IBV_MW_TYPE_1) != NULL;
  if (is(kind, "ah")) return ibv_create_ah(domain, &way) != NULL;
  if (is(kind, "srq")) return ibv_create_srq(domain, &shared) != NULL;
  MUST(is(kind, "qp"));
  return make_qp(IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, 1, 0}) != NULL;
}

static void fill_with_objects(const char* kind) {
  open_device();
  long count = is(kind, "pd") || is(kind, "cq");  // open_device() has made one.
  while (make_object(kind)) ++count;
  printf("%ld, then %s\n", count, strerrorname_np(errno));
}

static void make_queue(const char* dimension, uint32_t size) {
  open_device();
  const struct ibv_qp_cap capacities = {.max_send_wr = is(dimension, "sends") ? size : 1,
                                        .max_recv_wr = is(dimension, "receives") ? size : 1,
                                        .max_send_sge = is(dimension, "sges") ? size : 1,
                                        .max_inline_data = is(dimension, "inline") ? size : 0};
  const bool is_made = is(dimension, "completions")
                           ? ibv_create_cq(context, (int)size, NULL, NULL, 0) != NULL
                           : make_qp(IBV_QPT_RC, capacities) != NULL;
  puts(is_made ? "made" : strerrorname_np(errno));
}

static struct ibv_sge make_buffer(uint32_t size) {
  void* start =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  MUST(start != MAP_FAILED);
  const struct ibv_mr* region = ibv_reg_mr(domain, start, size, IBV_ACCESS_LOCAL_WRITE);
  MUST(region != NULL);
  return (struct ibv_sge){(uintptr_t)start, size, region->lkey};
}

static char* last_byte_of(struct ibv_sge buffer) {
  return (char*)buffer.addr + buffer.length - 1;  // NOLINT(performance-no-int-to-ptr)
}

static void send_message(uint32_t size) {
  open_device();
  struct ibv_qp* qp = make_loop(1);
  struct ibv_sge source = make_buffer(size);
  struct ibv_sge target = make_buffer(size);
  *last_byte_of(source) = 'z';
  struct ibv_recv_wr receive = {.sg_list = &target, .num_sge = 1};
  struct ibv_send_wr send = {.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct ibv_recv_wr* bad_receive = NULL;
  struct ibv_send_wr* bad_send = NULL;
  MUST(ibv_post_recv(qp, &receive, &bad_receive) == 0 && ibv_post_send(qp, &send, &bad_send) == 0);
  const struct ibv_wc completion = next_completion();
  if (completion.status != IBV_WC_SUCCESS) {
    puts(ibv_wc_status_str(completion.status));
  } else {
    printf("%u bytes, the last '%c'\n", completion.byte_len, *last_byte_of(target));
  }
}

/// Posts more packets than a rule may delay, and counts those that have left when no more do.
static void count_departures(uint32_t posted) {
  open_device();
  struct ibv_qp* qp = make_loop(posted);
  struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  struct ibv_send_wr* bad = NULL;
  struct ibv_wc completion;
  long departed = 0;
  for (uint32_t number = 0; number < posted; ++number) {
    MUST(ibv_post_send(qp, &write, &bad) == 0);
    while (ibv_poll_cq(completions, 1, &completion) == 1) ++departed;
  }
  printf("%ld\n", departed);
}

/// Starts processes that each keep a QP, until one is refused. They end with this one.
static void fill_with_processes(void) {
  int answers[2];
  int lifeline[2];
  MUST(pipe(answers) == 0 && pipe(lifeline) == 0);
  int error = 0;
  long count = -1;
  for (; error == 0; ++count) {
    const pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
      close(lifeline[1]);
      open_device();
      error = make_object("qp") ? 0 : errno;
      MUST(write(answers[1], &error, sizeof error) == sizeof error);
      _exit((int)read(lifeline[0], &error, 1));
    }
    MUST(read(answers[0], &error, sizeof error) == sizeof error);
  }
  printf("%ld, then %s\n", count, strerrorname_np(error));
}

static void await_event(struct rdma_event_channel* channel, enum rdma_cm_event_type type) {
  struct rdma_cm_event* event = NULL;
  MUST(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
  rdma_ack_cm_event(event);
}

/// Sends requests to a listener that collects none, and then stays for `softhca stat`.
static void crowd_listener(int backlog, uint32_t requests) {
  struct sockaddr_in address = {AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}, {0}};
  struct rdma_event_channel* ignored = rdma_create_event_channel();
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id = NULL;
  MUST(ignored != NULL && channel != NULL && rdma_create_id(ignored, &id, NULL, RDMA_PS_TCP) == 0);
  MUST(rdma_bind_addr(id, (struct sockaddr*)&address) == 0 && rdma_listen(id, backlog) == 0);
  for (uint32_t number = 0; number < requests; ++number) {
    MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_resolve_addr(id, NULL, (struct sockaddr*)&address, 60000) == 0);
    await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(id, 60000) == 0);
    await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    struct rdma_conn_param parameters = {.qp_num = 0x100 + number};
    MUST(rdma_connect(id, &parameters) == 0);
  }
  puts("sent");
  fflush(stdout);
  pause();
}

int main(int argc, char** argv) {
  const char* limit = argc > 1 ? argv[1] : "";
  const uint32_t last = (uint32_t)strtoul(argv[argc - 1], NULL, 10);
  if (argc == 3 && is(limit, "objects")) {
    fill_with_objects(argv[2]);
  } else if (argc == 4 && is(limit, "queue")) {
    make_queue(argv[2], last);
  } else if (argc == 3 && is(limit, "message")) {
    send_message(last);
  } else if (argc == 3 && is(limit, "departures")) {
    count_departures(last);
  } else if (argc == 2 && is(limit, "processes")) {
    fill_with_processes();
  } else if (argc == 4 && is(limit, "backlog")) {
    crowd_listener((int)strtol(argv[2], NULL, 10), last);
  } else {
    fputs("usage: see test_limits.py\n", stderr);
    return 2;
  }
  return 0;
}
