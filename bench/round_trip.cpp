// A 64-byte round trip between two processes that sleep in epoll_wait, as most servers do.
//
// Usage: round_trip verbs|tcp ROUNDS
// Prints the mean in microseconds.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <string_view>

#include "endpoint.hpp"

namespace {

using bench::check;

constexpr std::uint32_t kSize = 64;

class Epoll {
 public:
  explicit Epoll(int watched) {
    epoll_event interest{.events = EPOLLIN};
    check(epoll_ctl(epoll_, EPOLL_CTL_ADD, watched, &interest) == 0, "epoll_ctl");
  }
  void wait() const {
    epoll_event event;
    check(epoll_wait(epoll_, &event, 1, -1) == 1, "epoll_wait");
  }

 private:
  int epoll_ = epoll_create1(0);
};

class OverVerbs {
 public:
  explicit OverVerbs(const bench::Line& line) : connection_{endpoint_.connect(line)} {
    expect();
    expect();
    check(ibv_req_notify_cq(endpoint_.cq(), 0) == 0, "ibv_req_notify_cq");
  }

  void send() const {
    ibv_sge from = endpoint_.first_word();
    from.length = kSize;
    ibv_send_wr request{
        .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(connection_.qp, &request, &refused) == 0, "ibv_post_send");
  }

  void receive() const {
    for (bool has_come = false; !has_come;) {
      epoll_.wait();
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      check(ibv_get_cq_event(endpoint_.cq()->channel, &cq, &context) == 0, "ibv_get_cq_event");
      ibv_ack_cq_events(cq, 1);
      check(ibv_req_notify_cq(cq, 0) == 0, "ibv_req_notify_cq");
      for (ibv_wc completion; ibv_poll_cq(cq, 1, &completion) == 1;) {
        check(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
        has_come |= completion.opcode == IBV_WC_RECV;
      }
    }
    expect();
  }

 private:
  void expect() const { endpoint_.post_receive(connection_, kSize); }

  bench::Endpoint endpoint_{bench::Endpoint::kWithChannel};
  bench::Endpoint::Connection connection_;
  Epoll epoll_{endpoint_.cq()->channel->fd};
};

class OverTcp {
 public:
  /// Each side listens, and the one with the lower port connects.
  explicit OverTcp(const bench::Line& line) : socket_{connect_over(line)}, epoll_{socket_} {
    const int yes = 1;
    check(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0, "TCP_NODELAY");
  }

  void send() { check(write(socket_, bytes_.data(), kSize) == kSize, "write"); }
  void receive() {
    epoll_.wait();
    check(read(socket_, bytes_.data(), kSize) == kSize, "read");
  }

 private:
  static int connect_over(const bench::Line& line) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, name, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, name, &size) == 0,
          "listen");
    const in_port_t other = line.exchange(address.sin_port);
    if (other < address.sin_port) return accept(listener, nullptr, nullptr);
    address.sin_port = other;
    const int made = socket(AF_INET, SOCK_STREAM, 0);
    check(connect(made, name, size) == 0, "connect");
    return made;
  }

  int socket_;
  Epoll epoll_;
  std::array<char, kSize> bytes_{};
};

template <typename Transport>
double microseconds_a_round(long rounds) {
  const bench::Line line = bench::Line::fork([&](const bench::Line& parent) {
    Transport server{parent};
    parent.meet();
    for (long round = 0; round < rounds; ++round) {
      server.receive();
      server.send();
    }
    parent.meet();
  });
  Transport client{line};
  line.meet();
  const double seconds = bench::seconds_for([&] {
    for (long round = 0; round < rounds; ++round) {
      client.send();
      client.receive();
    }
  });
  line.finish();
  return seconds * 1e6 / static_cast<double>(rounds);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view transport = argc == 3 ? argv[1] : "";
  const long rounds = argc == 3 ? std::atol(argv[2]) : 0;
  if ((transport != "verbs" && transport != "tcp") || rounds <= 0) {
    std::fputs("Usage: round_trip verbs|tcp ROUNDS\n", stderr);
    return 2;
  }
  std::printf("%.2f\n", transport == "tcp" ? microseconds_a_round<OverTcp>(rounds)
                                           : microseconds_a_round<OverVerbs>(rounds));
}
