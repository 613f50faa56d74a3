// A correct verbs program, for debuggers and sanitizers to look at. Each of two threads has a queue
// pair, and they exchange messages in memory that neither has ever written.
//
// Usage: two_threads [race | overflow | main-leaves | fork]
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kRounds = 50, kSize = 20000, kGidIndex = 1 };

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))

struct Side {
  struct ibv_comp_channel* channel;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
  struct ibv_mr* mr;
  // Sent from, received into, and read into.
  char (*memory)[kSize];
  struct Side* peer;
  int sleeps;
};

static struct Side sides[2];
static struct ibv_context* context;
static struct ibv_pd* pd;
static const char* mode = "";
static int raced_for;
static int pipe_ends[2];
static int piped;

static void make_side(struct Side* side) {
  REQUIRE(side->channel = ibv_create_comp_channel(context));
  REQUIRE(side->cq = ibv_create_cq(context, 8, NULL, side->channel, 0));
  REQUIRE(side->memory = malloc(3 * sizeof *side->memory));
  REQUIRE(side->mr = ibv_reg_mr(pd, side->memory, 3 * sizeof *side->memory,
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
  struct ibv_qp_init_attr wanted = {.send_cq = side->cq,
                                    .recv_cq = side->cq,
                                    .cap = {2, 2, 1, 1},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
  REQUIRE(side->qp = ibv_create_qp(pd, &wanted));
}

static void connect_side(struct Side* side) {
  struct ibv_qp_attr to = {
      .qp_state = IBV_QPS_INIT,
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = side->peer->qp->qp_num,
      .qp_access_flags = IBV_ACCESS_REMOTE_READ,
      .ah_attr = {.grh = {.sgid_index = kGidIndex, .hop_limit = 1}, .is_global = 1, .port_num = 1},
      .max_rd_atomic = 1,
      .max_dest_rd_atomic = 1,
      .min_rnr_timer = 12,
      .port_num = 1,
      .timeout = 19,
      .retry_cnt = 7,
      .rnr_retry = 7};
  REQUIRE(ibv_query_gid(context, 1, kGidIndex, &to.ah_attr.grh.dgid) == 0);
  REQUIRE(!ibv_modify_qp(side->qp, &to,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  to.qp_state = IBV_QPS_RTR;
  REQUIRE(!ibv_modify_qp(side->qp, &to,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  to.qp_state = IBV_QPS_RTS;
  REQUIRE(!ibv_modify_qp(side->qp, &to,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                             IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void await_completion(struct Side* side) {
  struct ibv_wc done;
  while (ibv_poll_cq(side->cq, 1, &done) == 0) {
    if (!side->sleeps) continue;
    REQUIRE(ibv_req_notify_cq(side->cq, 0) == 0);
    if (ibv_poll_cq(side->cq, 1, &done) != 0) break;
    struct ibv_cq* cq = NULL;
    void* unused = NULL;
    REQUIRE(ibv_get_cq_event(side->channel, &cq, &unused) == 0);
    ibv_ack_cq_events(cq, 1);
  }
  REQUIRE(done.status == IBV_WC_SUCCESS);
}

static void post(struct Side* side, enum ibv_wr_opcode opcode, char* local) {
  struct ibv_sge buffer = {(uintptr_t)local, kSize, side->mr->lkey};
  // Programs leave the fields that do not matter unset.
  struct ibv_send_wr request;
  struct ibv_send_wr* refused = NULL;
  request.wr_id = 0;
  request.next = NULL;
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = 0;
  if (opcode == IBV_WR_RDMA_READ) {
    request.wr.rdma.remote_addr = (uintptr_t)side->peer->memory[0];
    request.wr.rdma.rkey = side->peer->mr->rkey;
  }
  REQUIRE(ibv_post_send(side->qp, &request, &refused) == 0);
}

static void* converse(void* argument) {
  struct Side* side = argument;
  for (int round = 1; round <= kRounds; ++round) {
    struct ibv_sge buffer = {(uintptr_t)side->memory[1], kSize, side->mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &buffer, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    post(side, IBV_WR_RDMA_READ, side->memory[2]);
    await_completion(side);
    REQUIRE(ibv_post_recv(side->qp, &request, &refused) == 0);
    // Only the first half is ever set.
    memset(side->memory[0], round, kSize / 2);
    post(side, IBV_WR_SEND, side->memory[0]);
    await_completion(side);
    await_completion(side);
    REQUIRE(side->memory[1][kSize / 2 - 1] == round);
  }
  if (strcmp(mode, "race") == 0) ++raced_for;
  if (strcmp(mode, "overflow") == 0) side->memory[3][0] = 1;

  // A sanitizer must still see that a pipe orders the two.
  char token = 0;
  if (side->sleeps) {
    piped = 1;
    REQUIRE(write(pipe_ends[1], &token, 1) == 1);
  } else {
    REQUIRE(read(pipe_ends[0], &token, 1) == 1 && piped == 1);
  }
  return NULL;
}

static void* run(void* unused) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  REQUIRE(devices && (context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
  REQUIRE(pipe(pipe_ends) == 0);
  pthread_t threads[2];
  for (int i = 0; i < 2; ++i) {
    sides[i] = (struct Side){.peer = &sides[1 - i], .sleeps = i};
    make_side(&sides[i]);
  }
  for (int i = 0; i < 2; ++i) connect_side(&sides[i]);
  for (int i = 0; i < 2; ++i) REQUIRE(pthread_create(&threads[i], NULL, converse, &sides[i]) == 0);
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  for (int i = 0; i < 2; ++i) {
    REQUIRE(!ibv_destroy_qp(sides[i].qp) && !ibv_dereg_mr(sides[i].mr) &&
            !ibv_destroy_cq(sides[i].cq) && !ibv_destroy_comp_channel(sides[i].channel));
    free(sides[i].memory);
  }
  REQUIRE(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
  ibv_free_device_list(devices);
  if (strcmp(mode, "fork") == 0) {
    int status = 0;
    if (fork() == 0) exit(0);
    REQUIRE(wait(&status) > 0 && status == 0);
  }
  // It stays in the buffer unless the process ends by exit().
  puts("finished");
  return unused;
}

int main(int count, char** arguments) {
  if (count > 1) mode = arguments[1];
  if (strcmp(mode, "main-leaves") == 0) {
    pthread_t thread = 0;
    REQUIRE(pthread_create(&thread, NULL, run, NULL) == 0);
    pthread_exit(NULL);
  }
  run(NULL);
}
