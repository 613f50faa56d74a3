// The edges of --check that are too small for a program in examples/bugs.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "scene.hpp"

namespace softhca::test {
namespace {

/// A process with findings would end with 66, so the child leaves at once.
std::string findings_of(const std::function<void()>& body) {
  return run_scene({{"SOFTHCA_CHECK", "1"}}, [&] {
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  });
}

std::string findings_of_a_change(bool is_after_the_answer) {
  return findings_of([&] {
    auto [a, b] = connected_pair();
    a.receive(a.buffer.sge(64, 8));
    b.receive(b.buffer.sge(64, 8));
    a.post(Send{a.buffer.sge(0, 8)}.unsignaled());
    b.receive_cq.next();
    if (!is_after_the_answer) ++a.buffer.bytes()[0];
    b.run(Send{});
    a.receive_cq.next();
    if (is_after_the_answer) ++a.buffer.bytes()[0];
    a.run(Write{{}, b.buffer.remote()});
  });
}

TEST(Checker, AnUnsignaledBufferMayChangeOnceThePeerHasAnswered) {
  EXPECT_EQ(findings_of_a_change(true), "");
  EXPECT_TRUE(says(findings_of_a_change(false), "send-buffer-changed: .* the unsignaled SEND"));
}

TEST(Checker, AnAnswerMayLandInTheBufferOfItsRequest) {
  for (const bool polls_answer_first : {false, true}) {
    EXPECT_EQ("", findings_of([&] {
                auto [a, b] = connected_pair();
                b.buffer.bytes()[0] = a.buffer.bytes()[0] + 1;
                a.receive(a.buffer.sge(0, 8));
                b.receive(b.buffer.sge(64, 8));
                a.post(Send{a.buffer.sge(0, 8)});
                b.receive_cq.next();
                b.run(Send{b.buffer.sge(0, 8)});
                (polls_answer_first ? a.receive_cq : a.send_cq).next();
                (polls_answer_first ? a.send_cq : a.receive_cq).next();
              }));
  }
}

TEST(Checker, OnlyAReceiveOfTheSameQpInTheSameBytesExcusesAChange) {
  const std::string log = findings_of([] {
    auto [a, b] = connected_pair();
    a.receive(a.buffer.sge(0, 8));
    a.receive(a.buffer.sge(16, 8));
    b.receive(a.buffer.sge(8, 4));
    a.post(Write{a.buffer.sge(8, 8), b.buffer.remote()});
    ++a.buffer.bytes()[8];
    a.send_cq.next();
  });
  EXPECT_TRUE(says(log, "send-buffer-changed"));
}

TEST(Checker, AFencedRequestMaySendWhatAReadBrings) {
  EXPECT_EQ("", findings_of([] {
              auto [a, b] = connected_pair();
              ++b.buffer.bytes()[0];
              // Until then the read cannot begin.
              a.post(Send{}.unsignaled());
              a.post(Read{a.buffer.sge(0, 8), b.buffer.remote()}.unsignaled());
              a.post(Write{a.buffer.sge(0, 8), b.buffer.remote(64)}.fenced());
              b.receive(b.buffer.sge(128, 8));
              a.send_cq.next();
              EXPECT_EQ(b.buffer.bytes()[64], b.buffer.bytes()[0]);
            }));
}

TEST(Checker, AReceiveWithAnUnknownKeyIsNamed) {
  const std::string log = findings_of([] {
    auto [a, b] = connected_pair();
    ibv_sge buffer = b.buffer.sge(0, 8);
    buffer.lkey = 0;
    b.receive(buffer);
    a.post(Send{a.buffer.sge(0, 8)});
    b.receive_cq.any();
  });
  EXPECT_TRUE(says(log, "unknown-key: the receive"));
}

TEST(Checker, AnObjectDiesWithItsContext) {
  const std::string log = findings_of([] {
    auto context = try_open();
    ibv_cq* cq = ibv_create_cq(context.get(), 1, nullptr, nullptr, 0);
    context.reset();
    EXPECT_NE(ibv_req_notify_cq(cq, 0), 0);
  });
  EXPECT_TRUE(says(log, "destroyed-object: the CQ .* after its context was closed"));
}

TEST(Checker, ARegionThatGoesJustBeforeItsQpIsOnlyANote) {
  const auto findings_of_teardown = [](bool fails_qp_first) {
    return findings_of([&] {
      auto [a, b] = connected_pair();
      b.receive(b.buffer.sge(0, 8));
      if (fails_qp_first) b.move_to(IBV_QPS_ERR);
      b.buffer.deregister();
    });
  };
  EXPECT_TRUE(says(findings_of_teardown(false), "^[^\n]* note: in-use-at-teardown: the region"));
  EXPECT_EQ(findings_of_teardown(true), "");
}

TEST(Checker, AReceiveThatCompletesAfterItsRegionHasGoneIsNamed) {
  const std::string log = findings_of([] {
    auto [a, b] = connected_pair();
    b.receive(b.buffer.sge(0, 8));
    a.run(Send{a.buffer.sge(0, 8)});
    b.buffer.deregister();
    b.receive_cq.next();
  });
  EXPECT_TRUE(says(log, "warning: region-in-use: .*deregistered at:.*posted at:"));
}

TEST(Checker, AQpThatIsDestroyedWithASignaledSendOutstandingIsANote) {
  const std::string log = findings_of([] {
    auto [a, b] = connected_pair();
    a.post(Send{});
  });
  EXPECT_TRUE(says(log, "note: in-use-at-teardown: QP 0x[0-9a-f]+ was destroyed before .* SEND"));
}

TEST(Checker, ClosingAContextDoesNotHideWhatItStillHad) {
  const std::string log = run_scene({{"SOFTHCA_CHECK", "1"}}, [] {
    const auto context = try_open();
    ibv_alloc_pd(context.get());
  });
  EXPECT_TRUE(says(log, "alive-at-exit: 1 protection domain\n.*its context was closed at:"));
}

// ---- rdma_cm ----

struct CheckedId {
  CheckedId() { must(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP)); }

  sockaddr* loopback() { return reinterpret_cast<sockaddr*>(&address); }
  rdma_cm_event* resolve() {
    rdma_cm_event* event = nullptr;
    must(rdma_resolve_addr(id, nullptr, loopback(), 10'000));
    must(rdma_get_cm_event(channel, &event));
    return event;
  }

  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
};

TEST(Checker, ADestroyedIdIsNamedAndRefused) {
  const std::string log = findings_of([] {
    const CheckedId made;
    must(rdma_destroy_id(made.id));
    EXPECT_EQ(rdma_disconnect(made.id), -1);
    EXPECT_EQ(errno, EINVAL);
  });
  EXPECT_TRUE(says(log, "destroyed-object: the rdma_cm id .*destroyed at:.*created at:"));
}

TEST(Checker, AnIdThatOutlivesItsChannelIsNamed) {
  const std::string log = findings_of([] {
    const CheckedId made;
    rdma_destroy_event_channel(made.channel);
    EXPECT_EQ(rdma_destroy_id(made.id), -1);
  });
  EXPECT_TRUE(says(log, "destroyed-object: the rdma_cm channel"));
}

TEST(Checker, AnEventThatIsAcknowledgedTwiceIsNamed) {
  const std::string log = findings_of([] {
    rdma_cm_event* event = CheckedId{}.resolve();
    must(rdma_ack_cm_event(event));
    EXPECT_EQ(rdma_ack_cm_event(event), -1);
  });
  EXPECT_TRUE(says(log, "excess-acknowledgement: the rdma_cm event .* twice"));
}

TEST(Checker, AParentsIdIsNamedInItsChild) {
  const std::string log = findings_of([] {
    const CheckedId made;
    Peer child = Peer::forked([&](const Mailbox&) { EXPECT_EQ(rdma_listen(made.id, 1), -1); });
    child.wait();
  });
  EXPECT_TRUE(says(log, "inherited-object: the rdma_cm id"));
}

TEST(Checker, WhatIsLeftOfRdmaCmIsListedButNotWhatTheLibraryKeeps) {
  const std::string log = run_scene({{"SOFTHCA_CHECK", "1"}}, [] {
    CheckedId made;
    made.resolve();
    // The library gives a synchronous id a channel, and keeps its event.
    must(rdma_create_id(nullptr, &made.id, nullptr, RDMA_PS_TCP));
    must(rdma_resolve_addr(made.id, nullptr, made.loopback(), 10'000));
  });
  EXPECT_TRUE(says(log, "alive-at-exit: 1 rdma_cm channel, 1 rdma_cm event, 2 rdma_cm ids\n"));
  EXPECT_TRUE(says(log, "unacknowledged rdma_cm event ADDR_RESOLVED\n    created at:"));
}

TEST(Checker, AnIdOnTheLoopbackMayHaveAQpOnceItIsResolved) {
  const auto findings_of_a_qp = [](bool is_resolved) {
    return findings_of([&] {
      CheckedId made;
      must(rdma_bind_addr(made.id, made.loopback()));
      if (is_resolved) rdma_ack_cm_event(made.resolve());
      ibv_qp_init_attr wanted{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
      must(rdma_create_qp(made.id, nullptr, &wanted));
      EXPECT_NE(ibv_alloc_pd(made.id->verbs), nullptr);
    });
  };
  EXPECT_EQ(findings_of_a_qp(true), "");
  EXPECT_TRUE(says(findings_of_a_qp(false), "loopback-device: a queue was made"));
}

}  // namespace
}  // namespace softhca::test
