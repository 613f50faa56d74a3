// What the verbs benchmarks share: a device, its queue pairs, and processes that connect theirs.
#pragma once

#include <infiniband/verbs.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace bench {

inline void check(bool succeeded, const char* what) {
  if (succeeded) return;
  std::perror(what);
  std::exit(1);
}

template <typename Action>
double seconds_for(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

/// One end of a line to another process.
class Line {
 public:
  /// Runs `child` in a new process, and returns the line to it.
  template <typename Child>
  static Line fork(Child child) {
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "socketpair");
    const pid_t pid = ::fork();
    check(pid >= 0, "fork");
    close(ends[pid == 0 ? 0 : 1]);
    if (pid != 0) return {ends[0], pid};
    child(Line{ends[1], 0});
    _exit(0);
  }

  template <typename T>
  T exchange(const T& own) const {
    T other{};
    check(write(socket_, &own, sizeof own) == sizeof own, "write");
    check(recv(socket_, &other, sizeof other, MSG_WAITALL) == sizeof other, "recv");
    return other;
  }
  void meet() const { exchange('.'); }

  /// Meets the child for the last time, and waits for its end.
  void finish() const {
    meet();
    int status = 0;
    check(waitpid(child_, &status, 0) == child_ && status == 0, "the other process");
  }

 private:
  Line(int socket, pid_t child) : socket_{socket}, child_{child} {}

  int socket_;
  pid_t child_;
};

/// A context with one buffer and one completion queue. What it makes lasts until the process ends.
class Endpoint {
 public:
  static constexpr std::uint32_t kDepth = 16;
  static constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

  struct Address {
    std::uint32_t qp;
    std::uint32_t key;
    std::uint64_t buffer;
  };
  struct Connection {
    ibv_qp* qp;
    Address peer;
  };

  static constexpr struct WithChannel {
  } kWithChannel{};

  explicit Endpoint(int completions = 1024) : Endpoint{completions, false} {}
  explicit Endpoint(WithChannel /*tag*/) : Endpoint{1024, true} {}

  /// Has a buffer and a completion queue of its own, in the context and domain of `other`.
  Endpoint(const Endpoint& other, int completions)
      : context_{other.context_}, gid_{other.gid_}, domain_{other.domain_} {
    equip(completions);
  }

  ibv_mr* register_memory(void* memory, std::size_t size) const {
    ibv_mr* region = ibv_reg_mr(domain_, memory, size, kAccess);
    check(region, "ibv_reg_mr");
    return region;
  }

  /// Connects a new queue pair to one that the other process makes.
  Connection connect(const Line& line) const {
    ibv_qp* qp = create_qp(kDepth);
    return connect(qp, line.exchange(address_of(qp)));
  }
  /// Connects a new queue pair to a new one of `other`.
  std::array<Connection, 2> connect(const Endpoint& other) const {
    ibv_qp* own = create_qp(kDepth);
    ibv_qp* others = other.create_qp(kDepth);
    return {connect(own, other.address_of(others)), other.connect(others, address_of(own))};
  }
  Connection connect_to_itself(std::uint32_t depth = kDepth) const {
    ibv_qp* qp = create_qp(depth);
    return connect(qp, address_of(qp));
  }

  /// Posts a signaled write of 8 bytes.
  void write(const Connection& connection) const {
    ibv_sge from = first_word();
    ibv_send_wr request{.sg_list = &from,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED,
                        .wr = {.rdma = {connection.peer.buffer + 64, connection.peer.key}}};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(connection.qp, &request, &refused) == 0, "ibv_post_send");
  }
  void post_receive(const Connection& connection, std::uint32_t size = 8) const {
    ibv_sge into = first_word();
    into.length = size;
    ibv_recv_wr request{.sg_list = &into, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(connection.qp, &request, &refused) == 0, "ibv_post_recv");
  }

  /// Returns how many completions there were.
  int poll() const {
    std::array<ibv_wc, 32> completions;
    const int count = ibv_poll_cq(cq_, completions.size(), completions.data());
    check(count >= 0, "ibv_poll_cq");
    for (int i = 0; i < count; ++i) {
      check(completions[i].status == IBV_WC_SUCCESS, ibv_wc_status_str(completions[i].status));
    }
    return count;
  }
  void await(long completions) const {
    while (completions > 0) completions -= poll();
  }

  ibv_cq* cq() const { return cq_; }
  ibv_sge first_word() const {
    return {reinterpret_cast<std::uintptr_t>(buffer_.data()), 8, region_->lkey};
  }

 private:
  static constexpr int kGidIndex = 1;

  Endpoint(int completions, bool has_channel) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    check(devices != nullptr && devices[0] != nullptr, "ibv_get_device_list");
    context_ = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    check(context_, "ibv_open_device");
    check(ibv_query_gid(context_, 1, kGidIndex, &gid_) == 0, "ibv_query_gid");
    domain_ = ibv_alloc_pd(context_);
    equip(completions, has_channel ? ibv_create_comp_channel(context_) : nullptr);
  }

  void equip(int completions, ibv_comp_channel* channel = nullptr) {
    region_ = register_memory(buffer_.data(), buffer_.size());
    cq_ = ibv_create_cq(context_, completions, nullptr, channel, 0);
    check(cq_, "ibv_create_cq");
  }

  Address address_of(const ibv_qp* qp) const {
    return {qp->qp_num, region_->rkey, first_word().addr};
  }

  ibv_qp* create_qp(std::uint32_t depth) const {
    ibv_qp_init_attr wanted{
        .send_cq = cq_, .recv_cq = cq_, .cap = {depth, depth, 1, 1}, .qp_type = IBV_QPT_RC};
    ibv_qp* qp = ibv_create_qp(domain_, &wanted);
    check(qp, "ibv_create_qp");
    return qp;
  }

  Connection connect(ibv_qp* qp, const Address& peer) const {
    ibv_qp_attr attributes{
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer.qp,
        .qp_access_flags = kAccess,
        .ah_attr = {.grh = {.dgid = gid_, .sgid_index = kGidIndex}, .is_global = 1, .port_num = 1},
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .port_num = 1,
        .timeout = 14,
        .retry_cnt = 7};
    const auto enter = [&](ibv_qp_state state, int mask) {
      attributes.qp_state = state;
      check(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
    return {qp, peer};
  }

  std::vector<char> buffer_ = std::vector<char>(4096);
  ibv_context* context_ = nullptr;
  ibv_gid gid_{};
  ibv_pd* domain_ = nullptr;
  ibv_mr* region_ = nullptr;
  ibv_cq* cq_ = nullptr;
};

}  // namespace bench
