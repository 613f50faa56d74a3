#include "host/udp_port.hpp"

#include <linux/filter.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "host/clock.hpp"
#include "host/threads.hpp"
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
  Descriptor turn;
  auto parking = find_group(turn);
  SOFTHCA_TRY(parking);

  listener_ = listen_at(member_name(switchboard_.first_block()));
  if (!listener_) return system_error("listen for other users of the UDP port");
  parking_ = std::move(*parking);
  loop_.accept(listener_, [this](const Descriptor& newcomer) {
    send_message(newcomer, std::array{Bytes{kFiller}}, {&parking_, 1});
  });
  return {};
}

std::string UdpPort::member_name(adapter::Block block) const {
  return switchboard_.name_for(fmt::format("udp/{}/{}", number_, block));
}

/// One process at a time may make the group: the one that holds `turn`. Asking for a share needs
/// no turn, since its holder may be stopped.
Result<Descriptor> UdpPort::find_group(Descriptor& turn) const {
  // The last member may be on its way out.
  constexpr int kTriesToBind = 10;
  const std::string name = fmt::format("softhca/udp/{}/{}/turn", geteuid(), number_);
  const auto is_settled = [](const auto& group) {
    return group || group.error().error != EADDRINUSE;
  };
  int tries = 0;
  for (const Instant deadline = now() + 2 * kPatienceWithMembers; turn || now() < deadline;
       std::this_thread::sleep_for(10ms)) {
    if (!turn) turn = hold_name(name);
    if (turn) {
      if (auto made = create_group(); is_settled(made)) return made;
      ++tries;
      if (tries != 1 && tries != kTriesToBind) continue;
    } else if (errno != EADDRINUSE) {
      return system_error("take a turn at the UDP port");
    }
    if (auto shared = ask_members(); is_settled(shared) || tries == kTriesToBind) return shared;
  }
  return refuse(ETIMEDOUT, refusal::SystemError{"take a turn at the UDP port"});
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
  if (const int error = send_message(entrance, std::array{Bytes{kFiller}}, group)) {
    return refuse(error, refusal::SystemError{"park the UDP port's sockets"});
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
    } else if (errno == EMFILE) {
      return system_error("ask for a share of the UDP port");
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
      const long size = receive_message(members[i], filler, enclosures);
      if (!enclosures.empty()) return std::move(enclosures.front());
      // The kernel drops an enclosure for which we have no descriptor.
      if (size > 0) return refuse(EMFILE, refusal::SystemError{"take a share of the UDP port"});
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
