// What softhca says on standard error about connections that fail and destroys that hang.
#include <thread>

#include <gmock/gmock.h>

#include "fixture/endpoint.hpp"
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

TEST(Explanation, TheCheckerNotesEachDisconnectThatIsNotAnswered) {
  const CapturedStderr captured;
  setenv("SOFTHCA_CHECK", "1", 1);
  const Peer program{[](const Mailbox& parent) {
    const Loopback loopback;
    const Loopback::Ends answered = loopback.connect();
    const Loopback::Ends read = loopback.connect();
    const Loopback::Ends unread = loopback.connect();
    must(rdma_disconnect(answered.active.get()));
    loopback.server.expect(RDMA_CM_EVENT_DISCONNECTED);
    must(rdma_disconnect(answered.passive.get()));
    must(rdma_disconnect(read.active.get()));
    loopback.server.expect(RDMA_CM_EVENT_DISCONNECTED);
    must(rdma_disconnect(unread.active.get()));
    parent.send(std::array{answered.active.port(), read.active.port(), unread.active.port()});
    parent.wait_for_hangup();
  }};
  unsetenv("SOFTHCA_CHECK");
  const auto ports = program.receive<std::array<std::uint16_t, 3>>();
  const auto says = [&](std::uint16_t port, const char* words) {
    return testing::Matches(
        ContainsRegex("note: unanswered-disconnect: [^\n]*:" + std::to_string(port) + "\\)[^\n]*" +
                      words))(captured.text());
  };
  EXPECT_TRUE(eventually([&] {
    return says(ports[1], "has read") && says(ports[2], "has not read");
  })) << captured.text();
  EXPECT_FALSE(says(ports[0], ""));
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

TEST(Explanation, ARefusedConnectIsExplainedAtOnce) {
  const CapturedStderr captured;
  Peer program{[](const Mailbox&) {
    const EventChannel channel;
    const CmId id{channel};
    id.resolve(channel, "127.0.0.1", 9);
    const std::array<char, 57> too_much{};
    rdma_conn_param parameters{.private_data = too_much.data(),
                               .private_data_len = too_much.size()};
    if (rdma_connect(id.get(), &parameters) != 0 && lseek(STDERR_FILENO, 0, SEEK_END) > 0)
      std::exit(3);
  }};
  EXPECT_EQ(program.wait(), 3);
  EXPECT_THAT(captured.text(), ContainsRegex("rdma_connect failed with EINVAL: 57 bytes .* is 56"));
}

TEST(Explanation, WhatLibrdmacmRefusesByItselfIsExplainedToo) {
  const std::string text = stderr_of([](const Mailbox&) {
    const EventChannel channel;
    const CmId id{channel};
    id.resolve(channel, "127.0.0.1", 9);
    const Device other;
    ibv_qp_init_attr wanted{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    EXPECT_EQ(error_of(rdma_create_qp(id.get(), other.pd(), &wanted)), EINVAL);
    rdma_conn_param parameters{.responder_resources = 200};
    EXPECT_EQ(error_of(rdma_connect(id.get(), &parameters)), EINVAL);
  });
  EXPECT_THAT(text, ContainsRegex("rdma_create_qp failed with EINVAL: .* another context"));
  EXPECT_THAT(text, HasSubstr("rdma_connect failed with EINVAL: responder_resources is 200"));
}

TEST(Explanation, AForkedChildDoesNotExplainItsParentsRefusal) {
  const std::string text = stderr_of([](const Mailbox&) {
    const EventChannel channel;
    const CmId id{channel};
    EXPECT_EQ(id.try_bind("192.0.2.77", 0), EADDRNOTAVAIL);
    EXPECT_EQ(Peer::forked([](const Mailbox&) { std::exit(3); }).wait(), 3);
  });
  // LeakSanitizer has something of its own to say in such a child.
  EXPECT_EQ(text.find("softhca"), std::string::npos) << text;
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
  EXPECT_THAT(text, HasSubstr("(reason 28): the peer refused: its program called rdma_reject"));
}

TEST(Explanation, AListenerThatServesUsAlreadyMayAnswerInARejection) {
  static constexpr auto kBeRejected = [](std::string_view answer) {
    const Loopback loopback;
    const Loopback::Ends served = loopback.connect();
    const CmId active{loopback.client};
    active.dial(loopback.client, loopback.port);
    const CmId passive{loopback.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    must(rdma_reject(passive.get(), answer.data(), static_cast<std::uint8_t>(answer.size())));
    loopback.client.expect(RDMA_CM_EVENT_REJECTED, 28);
  };
  EXPECT_EQ(stderr_of([](const Mailbox&) { kBeRejected("full"); }), "");
  EXPECT_THAT(stderr_of([](const Mailbox&) { kBeRejected(""); }), HasSubstr("(reason 28)"));
}

TEST(Explanation, ARejectionSaysWhatFailedAtThePeer) {
  const std::string text = stderr_of([](const Mailbox&) {
    const Loopback loopback;
    const auto be_refused = [&](void (*fail)(CmId&)) {
      const CmId active{loopback.client};
      active.dial(loopback.client, loopback.port);
      CmId passive{loopback.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
      fail(passive);
      loopback.client.expect(RDMA_CM_EVENT_REJECTED, 28);
    };
    be_refused([](CmId& passive) {
      const std::array<char, 250> too_much{};
      rdma_conn_param parameters{.private_data = too_much.data(),
                                 .private_data_len = too_much.size()};
      passive.create_qp();
      EXPECT_EQ(error_of(rdma_accept(passive.get(), &parameters)), EINVAL);
    });
    be_refused([](CmId& passive) { passive.destroy(); });
    be_refused([](CmId& passive) {
      EXPECT_EQ(ibv_create_cq(passive->verbs, 1 << 30, nullptr, nullptr, 0), nullptr);
      must(rdma_reject(passive.get(), nullptr, 0));
    });
  });
  EXPECT_THAT(text, HasSubstr("rdma_accept failed with EINVAL: 250 bytes of private data"));
  EXPECT_THAT(text, HasSubstr("the peer failed in rdma_accept: 250 bytes of private data"));
  EXPECT_THAT(text, HasSubstr("the peer refused: its program destroyed the id"));
  EXPECT_THAT(text,
              ContainsRegex("the peer failed \\(ibv_create_cq: cqe is 1073741824; the limit is "
                            "[0-9]+\\), and then called rdma_reject"));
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

/// A QP that a bad request has failed holds an asynchronous event, and its peer's CQ a
/// completion's.
void destroy_queues_with_unacknowledged_events(const Mailbox& parent) {
  Endpoint target;
  ibv_context* context = target.qp->context;
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  ibv_cq* cq = ibv_create_cq(context, 4, nullptr, channel, 0);
  Endpoint sender{target.device, {.send_cq = cq}};
  connect(sender, target);
  must(ibv_req_notify_cq(cq, 0));
  ibv_sge source = sender.buffer.sge(0, 8);
  ibv_send_wr write_with_no_key{.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  ibv_send_wr* refused = nullptr;
  must(ibv_post_send(sender.qp.get(), &write_with_no_key, &refused));

  void* unused = nullptr;
  must(ibv_get_cq_event(channel, &cq, &unused));
  ibv_async_event event{};
  must(ibv_get_async_event(context, &event));
  sender.qp.reset();
  const std::jthread qp_destroyer{[&] { target.qp.reset(); }};
  const std::jthread cq_destroyer{[&] {
    must(ibv_destroy_cq(cq));
    must(ibv_destroy_comp_channel(channel));
  }};
  parent.wait_for_hangup();
  ibv_ack_cq_events(cq, 1);
  ibv_ack_async_event(&event);
}

TEST(StuckDestroy, NamesTheOldStateAndTheEventEveryTenSecondsAndGoesOnWaiting) {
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
  const Peer verbs_program{destroy_queues_with_unacknowledged_events};
  EXPECT_TRUE(eventually(
      [&] { return captured.text().find("_id has waited 20 s") != std::string::npos; }, 60s));
  EXPECT_THAT(captured.text(),
              ContainsRegex("rdma_destroy_id has waited 10 s for id [0-9]+ \\(127.0.0.1:.*\\), "
                            "which was in state ESTABLISHED when the call began: 1 event is "
                            "unacknowledged \\(RDMA_CM_EVENT_ESTABLISHED\\)"));
  EXPECT_THAT(captured.text(),
              ContainsRegex("ibv_destroy_qp has waited 10 s for QP 0x[0-9a-f]+, which was in state "
                            "ERR when the call began: 1 event is unacknowledged "
                            "\\(IBV_EVENT_QP_ACCESS_ERR\\)"));
  EXPECT_THAT(captured.text(), ContainsRegex("ibv_destroy_cq has waited 10 s for CQ 0x[0-9a-f]+: 1 "
                                             "event is unacknowledged \\(completion\\)"));
}

}  // namespace
}  // namespace softhca::test
