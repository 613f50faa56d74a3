// The rules of a reliable connection, one fault at a time.
#include "unit/transport/testbed.hpp"

namespace softhca::transport::testing {
namespace {

using wire::Kind;

TEST(Reliable, AMessageCrossesTheWrapOfThePsn) {
  Testbed net{{.endpoint{.first_psn = Psn{0xfffffe}}}};
  net.a.memory.fill(0, 5000, net.random);
  net.a.tap.lose(with_psn(0xffffff));
  net.b.post_receive(5000);
  net.a.post(IBV_WR_SEND, 5000);
  net.settle();

  EXPECT_EQ(statuses(net.a.sends()), successes(1));
  EXPECT_EQ(statuses(net.b.receives()), successes(1));
  EXPECT_EQ(net.b.memory.copy(0, 5000), net.a.memory.copy(0, 5000));
  EXPECT_EQ(net.a.endpoint.qp().query().sq_psn, 3U);
  EXPECT_EQ(net.b.endpoint.qp().query().rq_psn, 3U);
}

TEST(Reliable, AWindowOfOnePacketAsksForEveryAcknowledgement) {
  Testbed net{{.host{.limits{.window_bytes = 2000}}}};
  net.a.post(IBV_WR_RDMA_WRITE, 5000);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.b.tap.count(Kind::kAcknowledge), 5U);
  EXPECT_LT(net.elapsed(), 100us);
}

TEST(Reliable, AGapIsRepairedWithNoTimeout) {
  Testbed net{{}};
  net.a.tap.lose(with_psn(3));
  net.a.post(IBV_WR_RDMA_WRITE, 10 << 10);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.a.counter(Counter::kSequenceNaksReceived), 1U);
  EXPECT_LT(net.elapsed(), 100us);
}

TEST(Reliable, SilenceFailsTheRequestAfterItsRetriesAndFlushesTheRest) {
  for (const std::uint8_t retries : {0, 3, 7}) {
    Testbed net{{.faults{.drop = 1}, .endpoint{.retry_count = retries}}};
    net.a.post(IBV_WR_RDMA_WRITE, 8);
    net.a.post(IBV_WR_RDMA_WRITE, 8);

    EXPECT_EQ(net.await_send(net.a).status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(net.elapsed(), decode_timeout(14) * (retries + 1));
    EXPECT_EQ(net.a.tap.count(wire::Kind::kWrite), 2U * (retries + 1));
    EXPECT_EQ(net.a.tap.count(wire::Kind::kExplanation), retries == 0 ? 0U : 1U);
    EXPECT_EQ(net.await_send(net.a).status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(net.a.endpoint.qp().state(), IBV_QPS_ERR);
  }
}

TEST(Reliable, ATimeoutOfZeroWaitsForEver) {
  Testbed net{{.faults{.drop = 1}, .endpoint{.timeout = 0}}};
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();
  EXPECT_TRUE(net.a.sends().empty());
  EXPECT_EQ(net.a.tap.sent.size(), 1U);
}

TEST(Reliable, APeerThatIsOnlyStoppedIsWaitedFor) {
  Testbed net{{.faults{.delay = 5s}}};
  net.a.host.set_peer_state(PeerState::kBehind);
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.a.tap.sent.size(), 1U);
}

TEST(Reliable, ATimeoutWaitsWhileThePeersStateIsBeingAsked) {
  Testbed net{{.faults{.drop = 1}}};
  net.a.host.set_peer_state(PeerState::kBeingAsked);
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.scheduler.run_until(Instant{2s});
  EXPECT_EQ(net.a.counter(Counter::kAckTimeouts), 0U);
  net.a.host.set_peer_state(PeerState::kUnknown);
  net.scheduler.run_until(Instant{2s + 1ms});
  EXPECT_EQ(net.a.counter(Counter::kAckTimeouts), 1U);
}

TEST(Reliable, AReceiverThatIsNotReadyIsTriedAgainAfterItsOwnDelay) {
  Testbed net{{.endpoint{.rnr_retry = 2, .rnr_timer = 14}}};
  net.a.post(IBV_WR_SEND, 3000);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(net.b.counter(Counter::kOutOfBuffer), 3U);
  EXPECT_EQ(net.elapsed(), 2 * 1280us + 3 * 10us);
  EXPECT_EQ(net.b.endpoint.qp().state(), IBV_QPS_RTS);
}

TEST(Reliable, AnRnrRetryOfSevenNeverGivesUp) {
  Testbed net{{.endpoint{.retry_count = 0}}};
  net.a.post(IBV_WR_RDMA_WRITE_WITH_IMM, 3000);
  net.scheduler.run_for(1s);
  EXPECT_GT(net.a.counter(Counter::kRnrNaksReceived), 1000U);
  net.b.post_receive(0);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.b.receives().at(0).byte_len, 3000U);
}

TEST(Reliable, ASendWhoseAcknowledgementIsLostIsReceivedOnce) {
  Testbed net{{}};
  net.b.tap.lose(of_kind(Kind::kAcknowledge));
  net.b.post_receive(64);
  net.b.post_receive(64, 64);
  net.a.post(IBV_WR_SEND, 64);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.b.counter(Counter::kDuplicateRequests), 1U);
  EXPECT_EQ(statuses(net.b.receives()), successes(1));
}

TEST(Reliable, ARepeatedAtomicGetsItsFirstAnswerAndDoesNotRunAgain) {
  Testbed net{{}};
  net.b.memory.word(0) = 41;
  net.b.tap.lose(of_kind(Kind::kAtomicAcknowledge), 3);
  net.a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.b.counter(Counter::kDuplicateRequests), 3U);
  EXPECT_EQ(net.a.memory.word(0), 41U);
  EXPECT_EQ(net.b.memory.word(0), 42U);
}

TEST(Reliable, AReadResumesAtTheResponseThatWasLost) {
  Testbed net{{}};
  net.b.memory.fill(0, 8000, net.random);
  net.b.tap.lose(with_psn(5));
  net.a.post(IBV_WR_RDMA_READ, 8000);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(net.a.memory.copy(0, 8000), net.b.memory.copy(0, 8000));
  ASSERT_EQ(net.a.tap.sent.size(), 2U);
  EXPECT_EQ(net.a.tap.sent[1].psn(), Psn{5});
  EXPECT_EQ(net.b.tap.count(Kind::kReadResponse), 8U + 3U);
}

TEST(Reliable, ALaterAcknowledgementDoesNotCompleteARead) {
  Testbed net{{}};
  net.b.memory.word(0) = 7;
  net.b.tap.lose(of_kind(Kind::kReadResponse));
  net.a.post(IBV_WR_RDMA_READ, 8);
  net.a.post(IBV_WR_RDMA_WRITE, 8, 64);
  EXPECT_EQ(net.await_send(net.a).opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(net.a.memory.word(0), 7U);
  EXPECT_EQ(net.a.counter(Counter::kImpliedSequenceNaks), 1U);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
}

TEST(Reliable, ReadsWaitForTheirDepthAndAFenceWaitsForThem) {
  Testbed net{{.endpoint{.read_depth = 2}}};
  for (int i = 0; i < 3; ++i) net.a.post(IBV_WR_RDMA_READ, 8);
  net.a.post(IBV_WR_RDMA_WRITE, 8, 0, IBV_SEND_FENCE);
  EXPECT_EQ(net.a.tap.sent.size(), 2U);
  net.scheduler.run_for(15us);
  EXPECT_EQ(net.a.tap.sent.size(), 3U);
  net.settle();
  EXPECT_EQ(statuses(net.a.sends()), successes(4));
}

TEST(Reliable, AFatalNakBringsThePeersCause) {
  Testbed net{{.memory = 4096}};
  ibv_sge entry = net.a.memory.entry(0, 16);
  ASSERT_TRUE(net.a.endpoint.post(
      ibv_send_wr{.sg_list = &entry,
                  .num_sge = 1,
                  .opcode = IBV_WR_RDMA_WRITE,
                  .wr{.rdma{net.b.memory.address(4090), net.b.memory.key().value()}}}));
  const ibv_wc completion = net.await_send(net.a);
  EXPECT_EQ(completion.status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(completion.vendor_err, cause::OutOfBounds::kNumber);
  EXPECT_TRUE(net.a.host.failures().at(0).found_by_peer);
  EXPECT_EQ(net.b.endpoint.events(), std::vector{IBV_EVENT_QP_ACCESS_ERR});
}

TEST(Reliable, AFatalNakGetsOntoALinkThatTakesOnePacketAtATime) {
  Testbed net{{.memory = 4096}};
  bool is_full = true;
  net.b.tap.is_full = [&] { return is_full = !is_full; };
  net.a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 4);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(net.b.tap.count(Kind::kExplanation), 1U);
}

TEST(Reliable, AQpThatStopsSendsTheAcknowledgementThatItOwes) {
  for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
    Testbed net{{}};
    bool is_full = true;
    net.b.tap.is_full = [&] { return is_full; };
    net.b.post_receive(64);
    net.a.post(IBV_WR_SEND, 64);
    net.scheduler.run_for(1ms);
    ASSERT_EQ(statuses(net.b.receives()), successes(1));
    ASSERT_EQ(net.b.tap.count(Kind::kAcknowledge), 0U);

    is_full = false;
    ASSERT_TRUE(net.b.endpoint.move_to(state));
    EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS) << state;
  }
}

TEST(Reliable, AnAnswerDoesNotQueueBehindRequestsThatWaitForTheWindow) {
  Testbed net{{.host{.limits{.window_bytes = 8 << 10}}}};
  const Endpoint deaf{net.a.host, {}};
  std::deque<Endpoint> crowd;
  ibv_sge entry = net.b.memory.entry(0, 16 << 10);
  for (int i = 0; i < 8; ++i) {
    ASSERT_TRUE(crowd.emplace_back(net.b.host, Endpoint::Config{}).connect(deaf));
    ASSERT_TRUE(crowd.back().post(ibv_send_wr{.sg_list = &entry, .num_sge = 1}));
  }

  net.b.tap.is_full = [&] { return net.elapsed() < 6us; };
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.scheduler.run_for(1ms);
  EXPECT_EQ(statuses(net.a.sends()), successes(1));
}

TEST(Reliable, CopiesOfAnXrcReadShareOneAnswerWhileAnotherProcessIsAsked) {
  struct Neighbour : XrcForwarder, Listener {
    bool carry(const XrcRequest& request, Bytes /*payload*/) override {
      asked = request;
      return true;
    }
    void on_async_event(ibv_event_type /*type*/) override {}
    std::optional<XrcRequest> asked;
  } neighbour;
  Testbed net{{.host{.limits{}}}};
  Shard& shard = net.b.host.shard();
  CompletionQueue cq{1, false, neighbour};
  QueuePair qp{shard,
               {.number = Qpn{0x100},
                .type = IBV_QPT_XRC_RECV,
                .send_completions = &cq,
                .receive_completions = &cq,
                .xrc_forwarder = &neighbour},
               neighbour};
  QueuePair::Change change{{.qp_state = IBV_QPS_INIT,
                            .path_mtu = IBV_MTU_256,
                            .qp_access_flags = IBV_ACCESS_REMOTE_READ,
                            .max_dest_rd_atomic = 1},
                           IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                           net.b.peer_address.path};
  ASSERT_TRUE(qp.modify(change));
  change.attributes.qp_state = IBV_QPS_RTR;
  change.mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  ASSERT_TRUE(qp.modify(change));

  const auto answer_request = [&] {
    const XrcRequest request = *std::exchange(neighbour.asked, std::nullopt);
    shard.deliver_xrc_outcome(qp.number(), request.ticket, 0,
                              std::vector<std::uint8_t>(request.piece));
  };
  Arrival read{.path = &net.a.peer_address.path};
  read.header = {.opcode = {wire::Service::kXrc, wire::Operation::kReadRequest},
                 .dest_qp = qp.number(),
                 .length = 4 * 256};
  shard.deliver(read);
  ASSERT_TRUE(neighbour.asked);
  answer_request();
  for (int copy = 0; copy < 5; ++copy) shard.deliver(read);
  while (neighbour.asked) answer_request();
  EXPECT_EQ(net.b.tap.count(Kind::kReadResponse), 4U);
}

TEST(Reliable, AnXrcQueueCompletesEachReceiveOnceWhateverTheOrderOfRequests) {
  using enum wire::Operation;
  struct : Listener {
    void on_async_event(ibv_event_type /*type*/) override {}
  } nobody;
  for (const auto& [first, second] :
       {std::pair{kSendFirst, kWriteOnly}, {kSendFirst, kSendFirst}, {kWriteFirst, kSendLast}}) {
    Testbed net{{}};
    CompletionQueue cq{4, false, nobody};
    ReceiveQueue receives{1, 1, PdId{net.b.host.domain()}, nobody};
    ASSERT_TRUE(receives.post_receive({.wr_id = 7}));
    XrcQueue queue{net.b.host.shard(), {.receives = &receives, .completions = &cq}};
    const auto run = [&](wire::Operation operation) {
      const wire::Header header{.opcode = {wire::Service::kXrc, operation},
                                .remote_key = net.b.memory.key(),
                                .length = operation == kWriteFirst ? 8U : 0U,
                                .remote_address = net.b.memory.address()};
      WriteBack none;
      return queue.run({.header = header}, {}, {}, none);
    };
    ASSERT_TRUE(run(first));
    const XrcOutcome outcome = run(second);
    ASSERT_FALSE(outcome);
    EXPECT_EQ(outcome.error().cause.number(), cause::OpcodeOutOfOrder::kNumber);

    EXPECT_EQ(run(kSendOnly).has_value(), first == kWriteFirst);
    ASSERT_EQ(cq.size(), 1U);
    EXPECT_EQ(cq.pop().wc.wr_id, 7U);
  }
}

TEST(Reliable, ASilentQueuePairDoesNotKeepTheLinkFromOthers) {
  Testbed net{{.endpoint{.timeout = 0}}};
  Endpoint unanswered{net.a.host, net.config.endpoint};
  const Endpoint never_ready{net.b.host, net.config.endpoint};
  ASSERT_TRUE(unanswered.connect(never_ready));
  ibv_sge entry = net.a.memory.entry(0, 1 << 20);
  ASSERT_TRUE(unanswered.post(ibv_send_wr{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND}));

  net.a.post(IBV_WR_RDMA_WRITE, 1 << 20);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace softhca::transport::testing
