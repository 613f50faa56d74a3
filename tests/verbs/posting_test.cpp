#include <array>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

struct Posting : testing::TestWithParam<ibv_qp_type> {
  /// Sends `count` messages, and waits until they have arrived without polling the sender.
  void send_unpolled(std::uint32_t count, const Work& work) const {
    for (std::uint32_t i = 0; i < count; ++i) {
      b.receive(b.buffer.sge());
      a.post(work);
      b.receive_cq.next();
    }
  }

  static Sges one_byte_each(const Endpoint& endpoint, std::uint32_t count) {
    Sges sges;
    sges.assign(count, endpoint.buffer.sge(0, 1));
    return sges;
  }

  Pair pair = connected_pair({.type = GetParam(), .depth = 8});
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

INSTANTIATE_TEST_SUITE_P(, Posting, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         transport_name);

TEST_P(Posting, ASendSlotIsFreedOnlyWhenItsCompletionIsPolled) {
  send_unpolled(a.granted.max_send_wr, Send{});
  EXPECT_EQ(a.try_post(Send{}), ENOMEM);
  a.send_cq.next();
  send_unpolled(1, Send{});
  EXPECT_EQ(a.try_post(Send{}), ENOMEM);
}

TEST_P(Posting, NeverSignalingFillsTheSendQueueForGood) {
  send_unpolled(a.granted.max_send_wr, Send{}.unsignaled());
  EXPECT_TRUE(a.send_cq.stays_empty());
  EXPECT_EQ(a.try_post(Send{}), ENOMEM);
}

TEST_P(Posting, APolledCompletionFreesTheUnsignaledSlotsBeforeIt) {
  for (std::uint64_t round = 0; round < 5; ++round) {
    send_unpolled(a.granted.max_send_wr - 1, Send{}.unsignaled());
    send_unpolled(1, Send{}.id(round));
    EXPECT_EQ(a.try_post(Send{}), ENOMEM);
    a.send_cq.expect(round);
  }
}

TEST_P(Posting, AFullReceiveQueueGivesEnomemUntilAMessageCompletes) {
  for (std::uint32_t i = 0; i < b.granted.max_recv_wr; ++i) b.receive(b.buffer.sge(), i);
  EXPECT_EQ(b.try_receive(b.buffer.sge()), ENOMEM);
  a.run(Send{});
  b.receive_cq.expect(0);
  EXPECT_EQ(b.try_receive(b.buffer.sge()), 0);
  EXPECT_EQ(b.try_receive(b.buffer.sge()), ENOMEM);
}

TEST_P(Posting, TooManyGatherElementsGiveEnomem) {
  EXPECT_EQ(a.try_post(Send{one_byte_each(a, a.granted.max_send_sge + 1)}), ENOMEM);
  b.receive(b.buffer.sge());
  a.run(Send{one_byte_each(a, a.granted.max_send_sge)}.id(1));
  EXPECT_EQ(b.receive_cq.next().byte_len, b.header_size() + a.granted.max_send_sge);
}

TEST_P(Posting, TooManyScatterElementsGiveEinval) {
  EXPECT_EQ(b.try_receive(one_byte_each(b, b.granted.max_recv_sge + 1)), EINVAL);
  EXPECT_EQ(b.try_receive(one_byte_each(b, b.granted.max_recv_sge)), 0);
}

TEST_P(Posting, TooMuchInlineDataGivesEnomem) {
  const std::uint32_t limit = a.granted.max_inline_data;
  EXPECT_EQ(a.try_post(Send{a.buffer.sge(0, limit + 1)}.inlined()), ENOMEM);
  EXPECT_EQ(a.try_post(Send{{a.buffer.sge(0, limit), a.buffer.sge(0, 1)}}.inlined()), ENOMEM);
  const ibv_sge half_of_2_to_the_32 = a.buffer.sge(0, 1U << 31);
  EXPECT_EQ(a.try_post(Send{{half_of_2_to_the_32, half_of_2_to_the_32}}.inlined()), ENOMEM);
  expect_delivery(a, b);
}

TEST_P(Posting, AnUnknownOpcodeGivesEinval) {
  EXPECT_EQ(a.try_post(Work{static_cast<ibv_wr_opcode>(13), a.buffer.sge(0, 8)}), EINVAL);
  expect_delivery(a, b);
}

TEST_P(Posting, AListOfSendsIsPostedUpToTheBadRequest) {
  const Sges too_many = one_byte_each(a, a.granted.max_send_sge + 1);
  std::array<Work, 4> works{Send{}.id(0), Send{}.id(1), Send{too_many}.id(2), Send{}.id(3)};
  std::array<ibv_send_wr, 4> list{};
  for (std::size_t i = 0; i < list.size(); ++i) {
    list[i] = works[i].to(a.peer_ah.get(), b.qp->qp_num, kQkey).request();
    if (i > 0) list[i - 1].next = &list[i];
    b.receive(b.buffer.sge());
  }
  ibv_send_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_send(a.qp.get(), list.data(), &refused), ENOMEM);
  EXPECT_EQ(refused, &list[2]);
  a.send_cq.expect(0);
  a.send_cq.expect(1);
  a.run(Send{}.id(4));
}

TEST_P(Posting, AListOfReceivesIsPostedUpToTheFirstThatDoesNotFit) {
  std::vector<ibv_recv_wr> list(b.granted.max_recv_wr + 2);
  for (std::size_t i = 0; i < list.size(); ++i) {
    list[i].wr_id = i;
    if (i > 0) list[i - 1].next = &list[i];
  }
  ibv_recv_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_recv(b.qp.get(), list.data(), &refused), ENOMEM);
  EXPECT_EQ(refused, &list[b.granted.max_recv_wr]);
  b.move_to(IBV_QPS_ERR);
  for (std::uint32_t i = 0; i < b.granted.max_recv_wr; ++i) {
    b.receive_cq.expect(i, IBV_WC_WR_FLUSH_ERR);
  }
  EXPECT_TRUE(b.receive_cq.stays_empty());
}

TEST_P(Posting, ARequestMayBeOverwrittenOnceItIsPosted) {
  fill(a.buffer.bytes(), 1);
  ibv_sge sge = b.buffer.sge();
  ibv_recv_wr receive{.wr_id = 1, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* refused_receive = nullptr;
  must(ibv_post_recv(b.qp.get(), &receive, &refused_receive));

  a.move_to(IBV_QPS_SQD);
  sge = a.buffer.sge(0, 200);
  ibv_send_wr send = Send{}.id(2).to(a.peer_ah.get(), b.qp->qp_num, kQkey).request();
  send.sg_list = &sge;
  send.num_sge = 1;
  ibv_send_wr* refused_send = nullptr;
  must(ibv_post_send(a.qp.get(), &send, &refused_send));
  sge = {};
  send = {};
  receive = {};
  a.move_to(IBV_QPS_RTS);

  a.send_cq.expect(2);
  b.receive_cq.expect(1);
  EXPECT_TRUE(same(b.buffer.bytes(b.header_size(), 200), pattern(200, 1)));
}

TEST_P(Posting, SuccessfulPostsAndPollsLeaveErrnoAlone) {
  constexpr int kMarker = EDOM;
  const auto polled = [&](const Cq& cq) {
    errno = kMarker;
    const bool found = cq.poll().has_value();
    EXPECT_EQ(errno, kMarker);
    return found;
  };
  for (int round = 0; round < 50; ++round) {
    errno = kMarker;
    b.receive(b.buffer.sge());
    b.receive_cq.arm();
    a.post(Send{a.buffer.sge(0, 500)});
    ASSERT_EQ(errno, kMarker);
    ASSERT_TRUE(eventually([&] { return polled(b.receive_cq); }));
    ASSERT_TRUE(eventually([&] { return polled(a.send_cq); }));
  }
  EXPECT_FALSE(eventually([&] { return polled(a.send_cq); }, kGlance));
}

TEST(PostingADatagram, NeedsAnAddressHandle) {
  auto [a, b] = connected_pair({.type = IBV_QPT_UD});
  a.peer_ah.reset();
  EXPECT_EQ(a.try_post(Send{}), EINVAL);
}

}  // namespace
}  // namespace softhca::test
