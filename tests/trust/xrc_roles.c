// One message through an XRC connection whose three parts are in three processes. They learn each
// other's numbers from files in the current directory, where the domain's file is too.
//
// Usage: xrc_roles queue | target SENDER_ADDRESS | sender TARGET_ADDRESS
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static struct ibv_context* context;
static struct ibv_pd* pd;
static struct ibv_cq* cq;
static struct ibv_xrcd* domain;

static void publish(const char* name, uint32_t number) {
  const int file = open(name, O_WRONLY | O_CREAT, 0600);
  CHECK(write(file, &number, sizeof number) == sizeof number && close(file) == 0);
}

static uint32_t await_number(const char* name) {
  for (uint32_t number = 0;; usleep(1000)) {
    const int file = open(name, O_RDONLY);
    if (file < 0) continue;
    const ssize_t size = read(file, &number, sizeof number);
    close(file);
    if (size == sizeof number) return number;
  }
}

static void print_completion(void) {
  struct ibv_wc completion;
  while (ibv_poll_cq(cq, 1, &completion) == 0) usleep(1000);
  printf("%s\n", ibv_wc_status_str(completion.status));
}

static void connect_qp(struct ibv_qp* qp, const char* address, uint32_t peer) {
  struct ibv_qp_attr attributes = {
      .qp_state = IBV_QPS_INIT,
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = peer,
      .ah_attr = {.grh = {.dgid.raw = {[10] = 0xff, 0xff}, .sgid_index = 1, .hop_limit = 64},
                  .is_global = 1,
                  .port_num = 1},
      .port_num = 1,
      .timeout = 20,
      .retry_cnt = 7};
  CHECK(inet_pton(AF_INET, address, &attributes.ah_attr.grh.dgid.raw[12]) == 1);
  CHECK(!ibv_modify_qp(qp, &attributes,
                       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  attributes.qp_state = IBV_QPS_RTR;
  CHECK(!ibv_modify_qp(qp, &attributes,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attributes.qp_state = IBV_QPS_RTS;
  CHECK(!ibv_modify_qp(qp, &attributes,
                       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                           IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void be_queue(void) {
  struct ibv_srq_init_attr_ex wanted = {.attr = {.max_wr = 1, .max_sge = 1},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                        .srq_type = IBV_SRQT_XRC,
                                        .pd = pd,
                                        .xrcd = domain,
                                        .cq = cq};
  struct ibv_srq* queue = ibv_create_srq_ex(context, &wanted);
  struct ibv_recv_wr empty = {0};
  struct ibv_recv_wr* refused = NULL;
  uint32_t number = 0;
  CHECK(queue && !ibv_post_srq_recv(queue, &empty, &refused) && !ibv_get_srq_num(queue, &number));
  publish("queue", number);
  print_completion();
}

static void be_target(const char* sender) {
  struct ibv_qp_init_attr_ex wanted = {
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
  struct ibv_qp* qp = ibv_create_qp_ex(context, &wanted);
  CHECK(qp);
  connect_qp(qp, sender, await_number("sender"));
  publish("target", qp->qp_num);
}

static void be_sender(const char* target) {
  struct ibv_qp_init_attr_ex wanted = {.send_cq = cq,
                                       .cap = {.max_send_wr = 1, .max_send_sge = 1},
                                       .qp_type = IBV_QPT_XRC_SEND,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = pd};
  struct ibv_qp* qp = ibv_create_qp_ex(context, &wanted);
  CHECK(qp);
  publish("sender", qp->qp_num);
  connect_qp(qp, target, await_number("target"));
  struct ibv_send_wr empty = {.opcode = IBV_WR_SEND,
                              .send_flags = IBV_SEND_SIGNALED,
                              .qp_type.xrc.remote_srqn = await_number("queue")};
  struct ibv_send_wr* refused = NULL;
  CHECK(!ibv_post_send(qp, &empty, &refused));
  print_completion();
}

int main(int argc, char** argv) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  CHECK(argc >= 2 && devices && devices[0]);
  context = ibv_open_device(devices[0]);
  CHECK(context);
  struct ibv_xrcd_init_attr shared = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                      open("domain", O_RDONLY | O_CREAT, 0600), O_CREAT};
  domain = ibv_open_xrcd(context, &shared);
  pd = ibv_alloc_pd(context);
  cq = ibv_create_cq(context, 1, NULL, NULL, 0);
  CHECK(domain && pd && cq);

  if (strcmp(argv[1], "queue") == 0) {
    be_queue();
  } else if (strcmp(argv[1], "target") == 0) {
    be_target(argv[2]);
  } else {
    be_sender(argv[2]);
  }
  fflush(stdout);
  pause();
}
