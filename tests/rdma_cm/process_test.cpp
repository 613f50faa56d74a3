// Several processes on one host.
#include <malloc.h>
#include <rdma/rdma_verbs.h>

#include <atomic>
#include <deque>
#include <filesystem>
#include <fstream>
#include <thread>

#include "ids.hpp"

namespace softhca::test {
namespace {

struct BindOrder {
  char host[16];
  std::uint16_t port;
};

/// Binds and listens as it is told, reports the errno, and keeps the port.
void hold_port(const Mailbox& parent) {
  const EventChannel channel;
  const CmId id{channel};
  parent.meet();
  const auto order = parent.receive<BindOrder>();
  const int error = id.try_bind(order.host, order.port);
  parent.send(error != 0 ? error : error_of(rdma_listen(id.get(), 0)));
  parent.wait_for_hangup();
}

/// Sends its port, and accepts connections for as long as it is asked to.
void serve(const Mailbox& parent) {
  const EventChannel channel;
  const CmId listener{channel};
  parent.send(listener.listen());
  std::vector<CmId> accepted;
  while (parent.receive<bool>()) {
    accepted.push_back(accept_next(channel));
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
  }
  parent.meet();
  parent.wait_for_hangup();
}

TEST(EventThread, SleepsOnWhenItsChannelIsClosedRightAfterAnEvent) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "closing a descriptor that another thread waits on is a race, and meant as one";
#endif
  // In a process of its own, since the threads never end.
  const Peer peer{[](const Mailbox& parent) {
    static std::atomic<int> failures = 0;
    for (int round = 0; round < 100; ++round) {
      const EventChannel channel;
      const CmId id{channel};
      static std::atomic<int> events_taken = 0;
      std::thread{[events = *channel.get()]() mutable {
        for (rdma_cm_event* event = nullptr; rdma_get_cm_event(&events, &event) == 0;) {
          ++events_taken;
          rdma_ack_cm_event(event);
        }
        ++failures;
      }}.detach();
      must(error_of(
          rdma_resolve_addr(id.get(), nullptr, SocketAddress{"127.0.0.1", 9}.get(), 2000)));
      while (events_taken <= round) std::this_thread::yield();
    }
    parent.send(failures.load());
  }};
  EXPECT_EQ(peer.receive<int>(), 0);
}

std::uint16_t free_port() {
  const EventChannel channel;
  return CmId{channel}.listen();
}

TEST(Ports, APortIsExclusiveAcrossProcessesAndFreeTheMomentItsOwnerDies) {
  const EventChannel channel;
  const std::uint16_t port = free_port();
  Peer owner{hold_port};
  owner.meet();
  owner.send(BindOrder{"127.0.0.1", port});
  ASSERT_EQ(owner.receive<int>(), 0);

  for (const char* host : {"127.0.0.1", "0.0.0.0", "::"}) {
    EXPECT_EQ(CmId{channel}.try_bind(host, port), EADDRINUSE) << host;
  }
  EXPECT_EQ(CmId{channel}.try_bind("127.0.0.2", port), 0);
  EXPECT_EQ(CmId{channel}.try_bind("::1", port), 0);
  EXPECT_EQ((CmId{channel, RDMA_PS_UDP}.try_bind("127.0.0.1", port)), 0);
  const CmId only_ipv6{channel};
  must(only_ipv6.try_option(RDMA_OPTION_ID_AFONLY, 1));
  EXPECT_EQ(only_ipv6.try_bind("::", port), 0);

  owner.kill();
  EXPECT_EQ(CmId{channel}.try_bind("0.0.0.0", port), 0);
}

TEST(Ports, AnEphemeralPortIsExclusiveToo) {
  const EventChannel channel;
  const CmId id{channel};
  id.resolve(channel, "127.0.0.1", 9);
  const Peer rival{hold_port};
  rival.meet();
  rival.send(BindOrder{"0.0.0.0", id.port()});
  EXPECT_EQ(rival.receive<int>(), EADDRINUSE);
}

TEST(Ports, ARaceForAPortHasOneWinner) {
  const std::uint16_t port = free_port();
  std::deque<Peer> rivals;
  for (int i = 0; i < 8; ++i) rivals.emplace_back(hold_port);
  for (const Peer& rival : rivals) rival.meet();
  for (const Peer& rival : rivals) rival.send(BindOrder{"0.0.0.0", port});
  int winners = 0;
  for (const Peer& rival : rivals) winners += rival.receive<int>() == 0 ? 1 : 0;
  EXPECT_EQ(winners, 1);
}

TEST(Ports, ARequestGoesToTheProcessThatListensOnItsAddress) {
  const Loopback here{"127.0.0.2"};
  const Peer other{hold_port};
  other.meet();
  other.send(BindOrder{"127.0.0.3", here.port});
  ASSERT_EQ(other.receive<int>(), 0);
  here.connect("127.0.0.2");

  const CmId astray{here.client};
  astray.dial(here.client, here.port, "127.0.0.4");
  here.client.expect(RDMA_CM_EVENT_REJECTED, 28);
}

TEST(Ports, AForkedChildNeitherHoldsNorFreesItsParentsPort) {
  Loopback loopback;
  const Peer child = Peer::forked([&](const Mailbox& parent) {
    const EventChannel channel;
    EXPECT_EQ(CmId{channel}.try_bind("127.0.0.1", loopback.port), EADDRINUSE);
    parent.meet();
    parent.wait_for_hangup();
  });
  child.meet();
  loopback.connect();
  loopback.listener.destroy();
  EXPECT_EQ(CmId{loopback.server}.try_bind("127.0.0.1", loopback.port), 0);
}

TEST(Ports, AChannelFreesItsPortsHoweverItsDescriptorIsClosed) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    const EventChannel witness;
    // The library never learns of this, so its structures stay.
    static std::array<rdma_cm_id*, 3> ids{};
    std::array<std::uint16_t, 3> ports{};
    for (std::size_t index = 0; index < ids.size(); ++index) {
      must(rdma_create_id(rdma_create_event_channel(), &ids[index], nullptr, RDMA_PS_TCP));
      must(rdma_listen(ids[index], 0));
      ports[index] = ntohs(rdma_get_src_port(ids[index]));
    }
    const auto try_port = [&](int index) {
      return CmId{witness}.try_bind("0.0.0.0", ports[index]);
    };
    const auto descriptor = [](int index) { return ids[index]->channel->fd; };

    EXPECT_EQ(dup2(-1, descriptor(0)), -1);
    EXPECT_EQ(errno, EBADF);
    EXPECT_EQ(try_port(0), EADDRINUSE);
    EXPECT_EQ(dup2(STDERR_FILENO, descriptor(0)), descriptor(0));
    EXPECT_EQ(try_port(0), 0);

    if (close_range(descriptor(1), descriptor(1), CLOSE_RANGE_CLOEXEC) == 0) {
      EXPECT_EQ(try_port(1), EADDRINUSE);
      std::jthread{[&] {
        must(close_range(descriptor(1), descriptor(1), CLOSE_RANGE_UNSHARE));
      }}.join();
      EXPECT_EQ(try_port(1), EADDRINUSE);
      must(close_range(descriptor(1), descriptor(1), 0));
      EXPECT_EQ(try_port(1), 0);
    }
    closefrom(descriptor(2));
    EXPECT_EQ(try_port(2), 0);
  }};
}

TEST(Disconnection, DoesNotFlushASendThatThePeerHadReceived) {
  constexpr int kRounds = 300;
  const Peer server{[](const Mailbox& parent) {
    const EventChannel channel;
    const CmId listener{channel};
    parent.send(listener.listen());
    for (int round = 0; round < kRounds; ++round) {
      const CmId passive = accept_next(channel);
      must(rdma_post_recvv(passive.get(), nullptr, nullptr, 0));
      channel.expect(RDMA_CM_EVENT_ESTABLISHED);
      parent.meet();
      ibv_wc completion{};
      EXPECT_EQ(rdma_get_recv_comp(passive.get(), &completion), 1);
      must(rdma_disconnect(passive.get()));
      channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    }
  }};
  const auto port = server.receive<std::uint16_t>();
  const EventChannel channel;
  for (int round = 0; round < kRounds; ++round) {
    const CmId active{channel};
    active.dial(channel, port);
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    server.meet();
    // The adapter leaves the links of a program that polls to that program.
    ibv_wc completion{};
    for (const auto end = std::chrono::steady_clock::now() + 2ms;
         std::chrono::steady_clock::now() < end;) {
      ibv_poll_cq(active->send_cq, 1, &completion);
    }
    must(rdma_post_sendv(active.get(), nullptr, nullptr, 0, 0));
    channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    must(rdma_disconnect(active.get()));
    ASSERT_EQ(rdma_get_send_comp(active.get(), &completion), 1);
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
  }
}

TEST(Fork, AChildOfAListenerConnectsWithTheLibrarysDefaultDomain) {
  const Loopback loopback;
  const Peer child = Peer::forked([&](const Mailbox& parent) {
    const EventChannel channel;
    const CmId id{channel};
    id.dial(channel, loopback.port);
    EXPECT_EQ(id->pd, loopback.listener->pd);
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    parent.meet();
  });
  const CmId passive = accept_next(loopback.server);
  loopback.server.expect(RDMA_CM_EVENT_ESTABLISHED);
  child.meet();
}

TEST(Death, EveryConnectionOfAKilledProcessIsDisconnected) {
  Peer server{serve};
  const auto port = server.receive<std::uint16_t>();
  const EventChannel channel;
  std::vector<CmId> ids;
  for (int i = 0; i < 20; ++i) {
    server.send(true);
    ids.emplace_back(channel).dial(channel, port);
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
  }
  server.send(false);
  server.meet();
  server.kill();
  for (std::size_t i = 0; i < ids.size(); ++i) channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Death, ARequestThatWaitsInAKilledListenerIsRejected) {
  Peer server{serve};
  const EventChannel channel;
  const CmId id{channel};
  id.dial(channel, server.receive<std::uint16_t>());
  server.kill();
  rdma_cm_event* event = channel.take();
  EXPECT_EQ(event->event, RDMA_CM_EVENT_REJECTED);
  rdma_ack_cm_event(event);
}

TEST(Death, AStoppedPeerIsNotDead) {
  const Peer server{serve};
  const EventChannel channel;
  const CmId id{channel};
  server.send(true);
  id.dial(channel, server.receive<std::uint16_t>());
  channel.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.send(false);
  server.meet();
  server.stop();
  EXPECT_FALSE(readable(channel.get()->fd, 1200ms));
  server.resume();
}

TEST(Cancellation, ARequestThatIsGivenUpReachesTheProcessThatAcceptedIt) {
  const Loopback loopback;
  const Peer client{[](const Mailbox& parent) {
    const EventChannel channel;
    CmId id{channel};
    id.dial(channel, parent.receive<std::uint16_t>());
    parent.meet();
    id.destroy();
    parent.meet();
    parent.wait_for_hangup();
  }};
  client.send(loopback.port);
  const CmId passive{loopback.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
  client.meet();
  client.meet();
  EXPECT_TRUE(eventually([&] {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    return error_of(rdma_init_qp_attr(passive.get(), &attributes, &mask)) == EINVAL;
  }));
}

struct Footprint {
  std::ptrdiff_t descriptors;
  std::size_t heap_bytes;
  std::size_t mapped_pages;

  static Footprint now() {
    std::size_t pages = 0;
    std::ifstream{"/proc/self/statm"} >> pages;
    return {std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {}),
            mallinfo2().uordblks, pages};
  }
};

/// Runs `cycle` 10,000 times after a warm-up, and expects the process not to grow.
void expect_flat(const std::function<void()>& cycle) {
  for (int i = 0; i < 200; ++i) cycle();
  const Footprint before = Footprint::now();
  for (int i = 0; i < 10'000; ++i) cycle();
  const Footprint after = Footprint::now();
  EXPECT_EQ(after.descriptors, before.descriptors);
  // The smallest allocation takes 32 bytes, so one leaked in each cycle would exceed this.
  EXPECT_LT(after.heap_bytes, before.heap_bytes + 128 * kKiB);
#ifndef __SANITIZE_ADDRESS__  // Its quarantine grows.
  EXPECT_LT(after.mapped_pages, before.mapped_pages + 1000);
#endif
}

TEST(Cycles, TenThousandConnectionsLeaveMemoryAndDescriptorsFlat) {
  const Peer server{[](const Mailbox& parent) {
    const EventChannel channel;
    const CmId listener{channel};
    parent.send(listener.listen());
    expect_flat([&] {
      const CmId passive = accept_next(channel);
      channel.expect(RDMA_CM_EVENT_ESTABLISHED);
      channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    });
    parent.meet();
  }};
  const auto port = server.receive<std::uint16_t>();
  expect_flat([&] {
    const EventChannel channel;
    const CmId active{channel};
    active.dial(channel, port);
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    must(rdma_disconnect(active.get()));
    channel.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  server.meet();
}

TEST(Cycles, BoundIdsTakeNoDescriptors) {
  const EventChannel channel;
  std::vector<CmId> ids;
  ids.emplace_back(channel).resolve(channel, "127.0.0.1", 9);
  const Footprint before = Footprint::now();
  while (ids.size() < 2000) ids.emplace_back(channel).resolve(channel, "127.0.0.1", 9);
  // It may be fewer, as the peers of earlier tests hang up.
  EXPECT_LE(Footprint::now().descriptors, before.descriptors);
}

}  // namespace
}  // namespace softhca::test
