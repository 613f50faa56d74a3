#include "host/udp_port.hpp"

#include <linux/filter.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "host/clock.hpp"
#include "host/udp_socket.hpp"

namespace softhca::host {
namespace {

/// How long we wait for another process, which may be starved or stopped.
constexpr Duration kPatienceWithMembers = 5s;
constexpr std::array<std::uint8_t, 1> kFiller{};

bool steer_by_destination_qp(const Descriptor& member) {
  // The filter sees the UDP payload. The QP number is the low 24 bits of its second word.
  std::array<sock_filter, 4> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, adapter::kBlockShift),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, Switchboard::kSlotCount - 1),
      BPF_STMT(BPF_RET | BPF_A, 0),
  }};
  const sock_fprog program{code.size(), code.data()};
  return setsockopt(member.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ==
         0;
}

}  // namespace

Result<> UdpPort::join() {
  if (listener_) return {};
  const auto turn = take_turn();
  SOFTHCA_TRY(turn);
  auto parking = create_group();
  if (!parking && parking.error().error == EADDRINUSE) parking = ask_members();
  // The last member may have been on its way out.
  for (int tries = 0; !parking && parking.error().error == EADDRINUSE && tries < 10; ++tries) {
    std::this_thread::sleep_for(10ms);
    parking = create_group();
  }
  SOFTHCA_TRY(parking);

  listener_ = listen_at(member_name(switchboard_.first_block()));
  if (!listener_) return system_error("listen for other users of the UDP port");
  parking_ = std::move(*parking);
  loop_.watch(listener_, [this] {
    const Descriptor newcomer = accept_from(listener_);
    if (newcomer) send_message(newcomer, std::array{Bytes{kFiller}}, {&parking_, 1});
  });
  return {};
}

std::string UdpPort::member_name(adapter::Block block) const {
  return switchboard_.name_for(fmt::format("udp/{}/{}", number_, block));
}

/// One process joins at a time. The name is the lock.
Result<Descriptor> UdpPort::take_turn() const {
  const std::string name = fmt::format("softhca/udp/{}/{}/turn", geteuid(), number_);
  for (const Instant deadline = now() + 2 * kPatienceWithMembers;;) {
    if (Descriptor turn = hold_name(name)) return turn;
    if (errno != EADDRINUSE) return system_error("take a turn at the UDP port");
    if (now() > deadline)
      return refuse(ETIMEDOUT, refusal::SystemError{"take a turn at the UDP port"});
    std::this_thread::sleep_for(1ms);
  }
}

Result<Descriptor> UdpPort::create_group() const {
  // With SO_REUSEPORT we would silently join another fabric's group. A plain bind finds it.
  SOFTHCA_TRY(open_receiving_socket(number_, Sharing::kNone));

  std::vector<Descriptor> group;
  while (group.size() < Switchboard::kSlotCount) {
    auto member = open_receiving_socket(number_, Sharing::kGroup);
    SOFTHCA_TRY(member);
    group.push_back(std::move(*member));
  }
  if (!steer_by_destination_qp(group.front())) return system_error("steer the UDP port's packets");

  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  const Descriptor entrance{ends[0]};
  Descriptor parking{ends[1]};
  if (!parking) return system_error("park the UDP port's sockets");
  if (!send_message(entrance, std::array{Bytes{kFiller}}, group)) {
    return refuse(ETOOMANYREFS, refusal::SystemError{"park the UDP port's sockets"});
  }
  return parking;
}

/// Asks several at once, since any of them may be stopped.
Result<Descriptor> UdpPort::ask_members() const {
  constexpr std::size_t kMostAsked = 16;
  std::vector<Descriptor> members;
  std::vector<pollfd> answers;
  for (adapter::Block block = 1; block < adapter::kBlockCount && members.size() < kMostAsked;
       ++block) {
    if (Descriptor member = connect_to(member_name(block))) {
      answers.push_back({.fd = member.get(), .events = POLLIN});
      members.push_back(std::move(member));
    }
  }

  // Local work may be waiting behind this, so a breakpoint must not cost it the whole patience.
  constexpr int kLooksAtTheStopped = 3;
  int stopped_looks = 0;
  const auto is_stopped = [](const Descriptor& member) {
    return is_process_stopped(peer_process(member));
  };
  const Instant deadline = now() + kPatienceWithMembers;
  for (std::size_t silent = members.size(); silent != 0;) {
    if (now() > deadline || stopped_looks == kLooksAtTheStopped) {
      return refuse(ETIMEDOUT, refusal::SystemError{"get a share of the UDP port from its users"});
    }
    poll(answers.data(), answers.size(), 10);
    stopped_looks = std::ranges::all_of(members, is_stopped) ? stopped_looks + 1 : 0;
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (std::exchange(answers[i].revents, 0) == 0) continue;
      std::array<std::uint8_t, 1> filler{};
      std::vector<Descriptor> enclosures;
      receive_message(members[i], filler, enclosures);
      if (!enclosures.empty()) return std::move(enclosures.front());
      answers[i].fd = -1;
      --silent;
    }
  }
  return refuse(EADDRINUSE, refusal::SystemError{"bind the UDP port"});
}

Result<Descriptor> UdpPort::socket_for(std::uint32_t slot) const {
  std::array<std::uint8_t, 1> filler{};
  std::vector<Descriptor> group;
  receive_message(parking_, filler, group, MSG_PEEK);
  if (slot >= group.size()) return refuse(EMFILE, refusal::SystemError{"take a UDP socket"});
  return std::move(group[slot]);
}

}  // namespace softhca::host
