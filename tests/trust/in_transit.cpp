// Linux limits a user's descriptors in Unix sockets to `ulimit -n`, which many processes that
// connect at once exceed. Root is exempt, so test_limits.py runs this as an ordinary user.

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <thread>

#include "fixture/endpoint.hpp"

namespace softhca::test {
namespace {

/// Returns 0 or an errno.
int send_descriptor(const Descriptor& socket, int descriptor) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  const msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  return sendmsg(socket.get(), &message, MSG_DONTWAIT) < 0 ? errno : 0;
}

/// Leaves no room in transit until the thread that it returns has ended, a moment later.
std::jthread fill_transit() {
  // Other tests have higher limits, and so do not notice.
  constexpr rlimit kLimit{512, 512};
  must(setrlimit(RLIMIT_NOFILE, &kLimit));
  std::vector<std::unique_ptr<Descriptor>> unread;
  for (int error = EAGAIN; error != ETOOMANYREFS;) {
    if (error != EAGAIN) fail("cannot fill the transit: " + std::to_string(error));
    std::array<int, 2> ends{};
    must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()));
    const Descriptor entrance{ends[0]};
    unread.push_back(std::make_unique<Descriptor>(ends[1]));
    for (error = 0; error == 0;) error = send_descriptor(entrance, STDOUT_FILENO);
  }
  return std::jthread{[unread = std::move(unread)]() mutable {
    std::this_thread::sleep_for(200ms);
    unread.clear();
  }};
}

TEST(InTransit, AConnectionWaitsForRoom) {
  const Peer peer{passive_target};
  Endpoint a;
  const std::jthread filler = fill_transit();
  a.connect(peer);
  a.run(Write{a.buffer.sge(), a.peer.buffer});
}

TEST(InTransit, TheFirstDatagramWaitsForRoom) {
  const auto [a, b] = connected_pair({.type = IBV_QPT_UD});
  const std::jthread filler = fill_transit();
  expect_delivery(a, b);
}

}  // namespace
}  // namespace softhca::test
