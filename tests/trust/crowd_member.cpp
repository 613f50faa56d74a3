// One of the processes of test_crowd.py. It serves all the others, and keeps a connection to each
// on which it runs checked rounds of WRITE, READ, FETCH_ADD and SEND. It exits with a message if
// anything fails that the death of the peer in question does not explain.
//
// Usage: crowd_member BOARD_FILE INDEX MILLISECONDS_PER_ROUND
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMembers = 8;
constexpr std::uint16_t kFirstPort = 7000;
constexpr std::uint32_t kLongestWrite = 100'000;
constexpr int kRequestsPerRound = 4;

/// Shared by all, and laid out as test_crowd.py expects.
struct Board {
  /// Odd while a member listens. The test makes it even before it kills the member.
  std::array<std::atomic<std::uint64_t>, kMembers> life;
  std::array<std::array<std::atomic<std::uint64_t>, kMembers>, kMembers> rounds;
};

struct Memory {
  std::uint64_t counter;
  std::uint64_t fetched;
  std::uint64_t message;
  std::array<std::uint8_t, kLongestWrite> written;
  std::array<std::uint8_t, kLongestWrite> read;
};

/// The private data of a request and of its answer.
struct Greeting {
  std::uint64_t member;
  std::uint64_t life;
  std::uint64_t address;
  std::uint64_t key;
};

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "crowd_member: %s (errno: %m)\n", what);
  std::exit(1);
}

template <typename T>
T* made(T* object, const char* what) {
  require(object != nullptr, what);
  return object;
}

sockaddr_in address_of(std::uint64_t member) {
  return {AF_INET, htons(kFirstPort + member), {htonl(INADDR_LOOPBACK)}};
}

struct Connection {
  Connection(rdma_cm_id* its_id, Greeting its_peer) : id{its_id}, peer{its_peer} {
    id->context = this;
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    if (id->qp != nullptr) rdma_destroy_qp(id);
    require(region == nullptr || ibv_dereg_mr(region) == 0, "deregister memory");
    require(cq == nullptr || ibv_destroy_cq(cq) == 0, "destroy a CQ");
    require(rdma_destroy_id(id) == 0, "destroy an id");
  }

  /// As on Linux, the QP is refused if the request has been withdrawn.
  bool make_queues(ibv_comp_channel* channel) {
    cq = made(ibv_create_cq(id->verbs, 16, this, channel, 0), "create a CQ");
    require(ibv_req_notify_cq(cq, 0) == 0, "arm a CQ");
    ibv_qp_init_attr wanted{.send_cq = cq,
                            .recv_cq = cq,
                            .cap = {kRequestsPerRound, 1, 1, 1},
                            .qp_type = IBV_QPT_RC,
                            .sq_sig_all = 1};
    if (rdma_create_qp(id, nullptr, &wanted) != 0) return false;
    region = made(ibv_reg_mr(id->pd, &memory, sizeof memory,
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC),
                  "register memory");
    return true;
  }

  ibv_sge span(const void* start, std::uint32_t length) const {
    return {reinterpret_cast<std::uintptr_t>(start), length, region->lkey};
  }

  void post_receive() {
    ibv_sge into = span(&memory.message, sizeof memory.message);
    ibv_recv_wr request{.sg_list = &into, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    require(ibv_post_recv(id->qp, &request, &bad) == 0, "post a receive");
  }

  void post(ibv_wr_opcode opcode, ibv_sge local, std::size_t remote_offset) {
    const auto key = static_cast<std::uint32_t>(peer.key);
    ibv_send_wr request{.sg_list = &local, .num_sge = 1, .opcode = opcode};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.wr.atomic = {peer.address + remote_offset, 1, 0, key};
    } else {
      request.wr.rdma = {peer.address + remote_offset, key};
    }
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(id->qp, &request, &bad) == 0, "post a request");
    ++outstanding;
  }

  void start_round() {
    size = 1 + (random() % kLongestWrite >> random() % 12);
    std::memset(memory.written.data(), static_cast<int>(1 + random() % 255), size);
    memory.message = rounds;
    post(IBV_WR_RDMA_WRITE, span(&memory.written, size), offsetof(Memory, written));
    post(IBV_WR_RDMA_READ, span(&memory.read, size), offsetof(Memory, written));
    post(IBV_WR_ATOMIC_FETCH_AND_ADD, span(&memory.fetched, 8), offsetof(Memory, counter));
    post(IBV_WR_SEND, span(&memory.message, 8), 0);
  }

  void check_round() {
    require(std::memcmp(&memory.written, &memory.read, size) == 0, "READ what was written");
    require(memory.fetched == rounds++, "each FETCH_ADD is executed once");
  }

  rdma_cm_id* id;
  Greeting peer;
  ibv_cq* cq = nullptr;
  ibv_mr* region = nullptr;
  bool is_ours = false;
  bool is_ready = false;
  int outstanding = 0;
  std::uint32_t size = 0;
  std::uint64_t rounds = 0;
  std::uint64_t last_round = 1 + random() % 40;
  Memory memory{};
};

class Member {
 public:
  Member(Board& board, std::uint64_t self) : board_{board}, self_{self} {
    rdma_cm_id* listener = nullptr;
    sockaddr_in address = address_of(self);
    require(rdma_create_id(events_, &listener, nullptr, RDMA_PS_TCP) == 0 &&
                rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)) == 0 &&
                rdma_listen(listener, 64) == 0,
            "listen");
    completions_ = made(ibv_create_comp_channel(listener->verbs), "create a channel");
    for (const int descriptor : {events_->fd, completions_->fd}) {
      fcntl(descriptor, F_SETFL, O_NONBLOCK);
    }
    life_ = board.life[self] |= 1;
  }

  [[noreturn]] void run(std::chrono::milliseconds period) {
    for (Clock::time_point next{};;) {
      if (Clock::now() >= next) {
        for (std::uint64_t peer = 0; peer < kMembers; ++peer) attend_to(peer);
        next = Clock::now() + period;
      }
      std::array waits{pollfd{events_->fd, POLLIN}, pollfd{completions_->fd, POLLIN}};
      const auto rest = std::chrono::ceil<std::chrono::milliseconds>(next - Clock::now());
      poll(waits.data(), waits.size(), std::max(0, static_cast<int>(rest.count())));
      if (waits[1].revents != 0) take_completions();
      if (waits[0].revents != 0) take_event();
    }
  }

 private:
  bool has_died(const Greeting& peer) const { return board_.life[peer.member] != peer.life; }

  Connection& add(rdma_cm_id* id, const Greeting& peer) {
    return *(connections_[id] = std::make_unique<Connection>(id, peer));
  }

  void drop(Connection& connection) {
    if (connection.is_ours) ours_[connection.peer.member] = nullptr;
    connections_.erase(connection.id);
  }

  void lose(Connection& connection, const char* how) {
    if (!has_died(connection.peer)) {
      std::fprintf(stderr, "from %lu to %lu, which lives:\n", self_, connection.peer.member);
      require(false, how);
    }
    drop(connection);
  }

  void attend_to(std::uint64_t peer) {
    Connection*& connection = ours_[peer];
    if (const std::uint64_t life = board_.life[peer]; connection == nullptr && life % 2 == 1) {
      rdma_cm_id* id = nullptr;
      sockaddr_in address = address_of(peer);
      require(rdma_create_id(events_, &id, nullptr, RDMA_PS_TCP) == 0 &&
                  rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 9999) == 0,
              "resolve an address");
      connection = &add(id, {peer, life});
      connection->is_ours = true;
    } else if (connection != nullptr && connection->is_ready && connection->outstanding == 0) {
      if (connection->rounds < connection->last_round) return connection->start_round();
      rdma_disconnect(connection->id);
      drop(*connection);
    }
  }

  void greet(Connection& connection, int (*call)(rdma_cm_id*, rdma_conn_param*)) {
    if (!connection.make_queues(completions_)) return lose(connection, "create a QP");
    if (!connection.is_ours) connection.post_receive();
    const Greeting greeting{self_, life_, reinterpret_cast<std::uintptr_t>(&connection.memory),
                            connection.region->rkey};
    rdma_conn_param parameters{.private_data = &greeting,
                               .private_data_len = sizeof greeting,
                               .responder_resources = 2,
                               .initiator_depth = 2,
                               .retry_count = 7,
                               .rnr_retry_count = 7};
    if (call(connection.id, &parameters) != 0) lose(connection, "connect or accept");
  }

  void take_event() {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(events_, &event) != 0) return require(errno == EAGAIN, "get an event");
    const rdma_cm_event_type type = event->event;
    rdma_cm_id* id = event->id;
    Greeting greeting{};
    if (event->param.conn.private_data_len >= sizeof greeting) {
      std::memcpy(&greeting, event->param.conn.private_data, sizeof greeting);
    }
    rdma_ack_cm_event(event);

    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) return greet(add(id, greeting), rdma_accept);
    Connection& connection = *connections_.at(id);
    if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
      require(rdma_resolve_route(id, 9999) == 0, "resolve a route");
    } else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
      greet(connection, rdma_connect);
    } else if (type == RDMA_CM_EVENT_ESTABLISHED) {
      if (connection.is_ours) connection.peer = greeting;
      connection.is_ready = true;
    } else if (type == RDMA_CM_EVENT_DISCONNECTED && !connection.is_ours) {
      drop(connection);
    } else {
      lose(connection, rdma_event_str(type));
    }
  }

  void take_completions() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(completions_, &cq, &context) != 0) return;
    ibv_ack_cq_events(cq, 1);
    require(ibv_req_notify_cq(cq, 0) == 0, "arm a CQ");
    Connection& connection = *static_cast<Connection*>(context);
    for (ibv_wc done{}; ibv_poll_cq(cq, 1, &done) == 1;) {
      if (done.status != IBV_WC_SUCCESS) return lose(connection, ibv_wc_status_str(done.status));
      if (!connection.is_ours) {
        require(connection.memory.message == connection.rounds++, "each SEND arrives once");
        connection.post_receive();
      } else if (--connection.outstanding == 0) {
        connection.check_round();
        ++board_.rounds[self_][connection.peer.member];
      }
    }
  }

  Board& board_;
  std::uint64_t self_;
  std::uint64_t life_ = 0;
  rdma_event_channel* events_ = made(rdma_create_event_channel(), "create an event channel");
  ibv_comp_channel* completions_ = nullptr;
  std::map<rdma_cm_id*, std::unique_ptr<Connection>> connections_;
  std::array<Connection*, kMembers> ours_{};
};

}  // namespace

int main(int count, char** arguments) {
  require(count == 4, "usage: crowd_member BOARD_FILE INDEX MILLISECONDS_PER_ROUND");
  void* board = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED,
                     open(arguments[1], O_RDWR), 0);
  require(board != MAP_FAILED, "map the board");
  const unsigned long self = std::strtoul(arguments[2], nullptr, 10);
  srandom(self);
  Member{*static_cast<Board*>(board), self}.run(
      std::chrono::milliseconds{std::strtol(arguments[3], nullptr, 10)});
}
