#include "runtime/links/udp/udp_port.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/raw_call.hpp"
#include "os/threads.hpp"
#include "runtime/links/udp/udp_socket.hpp"

namespace softhca::runtime {
namespace {

/// How long we wait for another process, which may be starved or stopped.
constexpr Duration kPatienceWithMembers = 5s;
/// The byte that goes with the parked sockets.
enum class Layout : std::uint8_t { kSteered, kOneSocket };

/// The QP number is the low 24 bits of this word of the UDP payload, which is what a filter sees.
constexpr std::uint32_t kQpWordOffset = 4;

bool steer_by_destination_qp(const Descriptor& member) {
  std::array<sock_filter, 4> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kQpWordOffset),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, adapter::kBlockShift),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, Directory::kSlotCount - 1),
      BPF_STMT(BPF_RET | BPF_A, 0),
  }};
  const auto attach = [&](std::span<sock_filter> program) {
    sock_fprog filter;
    std::memset(&filter, 0, sizeof filter);  // Valgrind looks at the padding too.
    filter.len = program.size();
    filter.filter = program.data();
    return setsockopt(member.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof filter) ==
           0;
  };
  // gVisor agrees to options that it ignores. A kernel that reads the filter refuses an empty one.
  return !attach({}) && attach(code);
}

/// Linux gives them on an IPv6 socket with IPV6_PKTINFO, and would give them twice. gVisor does
/// not.
void ask_for_ipv4_destinations(const Descriptor& socket) {
  constexpr int kOn = 1;
  setsockopt(socket.get(), IPPROTO_IP, IP_PKTINFO, &kOn, sizeof kOn);
}

/// A member's answer is a byte with 0 and the share, or with the errno that kept it back.
void give_share(const Descriptor& newcomer, const Descriptor& parking) {
  std::uint8_t error = 0;
  error = send_message(newcomer, std::array{bytes_of(error)}, {&parking, 1});
  if (error != 0) send_message(newcomer, std::array{bytes_of(error)});
}

}  // namespace

std::uint32_t UdpPort::slot_of(Bytes datagram) {
  if (datagram.size() < kQpWordOffset + 4) return kSharedSlot;
  return (load_be32(&datagram[kQpWordOffset]) >> adapter::kBlockShift) % Directory::kSlotCount;
}

Result<> UdpPort::join() {
  if (listener_) return {};
  Descriptor turn;
  auto parking = find_group(turn);
  // The user's descriptors in transit may be rings, which their readers will soon have taken.
  for (const Instant deadline = now() + kPatienceWithMembers;
       !parking && parking.error().error == ETOOMANYREFS && now() < deadline;
       parking = find_group(turn)) {
    std::this_thread::sleep_for(PeerChannel::kRestWhenStalled);
  }
  SOFTHCA_TRY(parking);

  listener_ = listen_at(member_name(directory_.first_block()));
  if (!listener_) return system_error("listen for other users of the UDP port");
  parking_ = std::move(*parking);
  loop_.accept(listener_, [this](const Descriptor& newcomer) { give_share(newcomer, parking_); });
  return {};
}

std::string UdpPort::member_name(adapter::Block block) const {
  return directory_.names().for_udp_member(number_, block);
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
  Layout layout = Layout::kSteered;
  while (layout == Layout::kSteered && group.size() < Directory::kSlotCount) {
    auto member = open_receiving_socket(number_, Sharing::kGroup);
    SOFTHCA_TRY(member);
    // Later members inherit the filter.
    if (group.empty() && !steer_by_destination_qp(*member)) {
      layout = Layout::kOneSocket;
      ask_for_ipv4_destinations(*member);
    }
    group.push_back(std::move(*member));
  }

  std::array<int, 2> ends{-1, -1};
  const OpeningGuard guard;
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  const Descriptor entrance{ends[0]};
  Descriptor parking{ends[1]};
  if (!parking) return system_error("park the UDP port's sockets");
  if (const int error = send_message(entrance, std::array{bytes_of(layout)}, group)) {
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
    } else if (errno == EMFILE || errno == ENFILE) {
      return system_error("ask for a share of the UDP port");
    }
  }

  // Local work may be waiting behind this, so a breakpoint must not cost it the whole patience.
  constexpr int kLooksAtTheStopped = 3;
  int stopped_looks = 0;
  int obstacle = 0;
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
      std::array<std::uint8_t, 1> error{};
      std::vector<Descriptor> enclosures;
      const long size = receive_message(members[i], error, enclosures);
      if (!enclosures.empty()) return std::move(enclosures.front());
      // The kernel drops an enclosure for which we have no descriptor.
      if (size > 0) obstacle = error[0] != 0 ? error[0] : EMFILE;
      answers[i].fd = -1;
      --silent;
    }
  }
  if (obstacle != 0) return refuse(obstacle, refusal::SystemError{"take a share of the UDP port"});
  return refuse(EADDRINUSE, refusal::SystemError{"bind the UDP port"});
}

bool UdpPort::is_steered() const {
  // With no room for enclosures, a peek takes none.
  Layout layout = Layout::kSteered;
  raw_call(SYS_recvfrom, parking_.get(), &layout, sizeof layout, MSG_PEEK | MSG_DONTWAIT, nullptr,
           nullptr);
  return layout == Layout::kSteered;
}

Result<Descriptor> UdpPort::socket_for(std::uint32_t slot) const {
  std::array<std::uint8_t, sizeof(Layout)> layout{};
  std::vector<Descriptor> group;
  receive_message(parking_, layout, group, MSG_PEEK);
  if (slot >= group.size()) return refuse(EMFILE, refusal::SystemError{"take a UDP socket"});
  return std::move(group[slot]);
}

}  // namespace softhca::runtime
