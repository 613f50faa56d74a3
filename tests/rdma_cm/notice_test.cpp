// What softhca says on standard error about connections that fail and destroys that hang.
#include <thread>

#include <gmock/gmock.h>

#include "ids.hpp"

namespace softhca::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

/// What `body` prints, in a process of its own.
std::string stderr_of(Peer::Body body) {
  const CapturedStderr captured;
  Peer{body}.hang_up();
  return captured.text();
}

TEST(Explanation, AHealthyConnectionPrintsNothing) {
  EXPECT_EQ(stderr_of([](const Mailbox&) { Loopback{}.connect(); }), "");
}

TEST(Explanation, APortWithNoListenerIsRejectedWithReasonEight) {
  const std::string text = stderr_of([](const Mailbox&) {
    const EventChannel channel;
    const CmId id{channel};
    id.dial(channel, 9);
    channel.expect(RDMA_CM_EVENT_REJECTED, 8);
  });
  EXPECT_THAT(text, HasSubstr("127.0.0.1:9 was rejected (reason 8): no listener"));
  EXPECT_THAT(text, HasSubstr("REQ_SENT (connect) -> IDLE"));
}

TEST(Explanation, ARefusalCarriesItsPrivateData) {
  const std::string text = stderr_of([](const Mailbox&) {
    const Loopback loopback;
    const CmId active{loopback.client};
    active.dial(loopback.client, loopback.port);
    const CmId passive{loopback.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    must(rdma_reject(passive.get(), "no", 2));
    const CmEvent event = loopback.client.expect(RDMA_CM_EVENT_REJECTED, 28);
    EXPECT_EQ(event.private_data.size(), 148U);
    EXPECT_EQ(event.private_data.at(1), 'o');
  });
  EXPECT_THAT(text, HasSubstr("(reason 28): the peer refused"));
}

TEST(Explanation, AQpNumberThatIsStillConnectedIsStale) {
  const std::string text = stderr_of([](const Mailbox&) {
    const Loopback loopback;
    const Loopback::Ends old = loopback.connect();
    const EventChannel channel;
    const CmId again{channel};
    again.resolve(channel, "127.0.0.1", loopback.port);
    rdma_conn_param parameters{.qp_num = old.active->qp->qp_num};
    must(rdma_connect(again.get(), &parameters));
    channel.expect(RDMA_CM_EVENT_REJECTED, 10);
    loopback.client.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  EXPECT_THAT(text, HasSubstr("stale connection"));
}

TEST(StuckDestroy, AnIdNamesItsOldStateAndTheEventEveryTenSecondsAndGoesOnWaiting) {
  const CapturedStderr captured;
  const Peer program{[](const Mailbox& parent) {
    const Loopback loopback;
    CmId active{loopback.client};
    active.dial(loopback.client, loopback.port);
    const CmId passive = accept_next(loopback.server);
    rdma_cm_event* unacknowledged = loopback.client.take();

    std::atomic<bool> returned = false;
    const std::jthread destroyer{[&] { active.destroy(), returned = true; }};
    parent.wait_for_hangup();
    EXPECT_FALSE(returned);
    rdma_ack_cm_event(unacknowledged);
  }};
  EXPECT_TRUE(eventually([&] { return captured.text().find("20 s") != std::string::npos; }, 60s));
  EXPECT_THAT(captured.text(),
              ContainsRegex("rdma_destroy_id has waited 10 s for id [0-9]+ \\(127.0.0.1:.*\\), "
                            "which was in state ESTABLISHED when the call began: 1 event is "
                            "unacknowledged \\(RDMA_CM_EVENT_ESTABLISHED\\)"));
}

}  // namespace
}  // namespace softhca::test
