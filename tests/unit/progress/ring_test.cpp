// Two shards and their rings, of which a test decides when each is served.
#include <numeric>

#include <gtest/gtest.h>

#include "core/progress/shard_driver.hpp"
#include "core/transport/qp_transitions.hpp"
#include "core/transport/requester/ring_sending.hpp"

namespace softhca::transport {
namespace {

class ManualClock final : public Clock {
 public:
  Instant now() const override { return time; }
  Instant time = Instant{} + 1h;
};

class CountingPeer : public RingPeer {
 public:
  static constexpr Doorbell kWaiter{6};
  static constexpr Doorbell kWaiterThatIsGone{8};

  explicit CountingPeer(int& doorbells) : doorbells_{doorbells} {}
  PeerId id() const override { return {}; }
  void ring_doorbell() const override { ++doorbells_; }
  bool wake_waiter(Doorbell waiter) const override { return waiter == kWaiter; }
  bool is_gone() const override { return false; }
  std::optional<Instant> seen_running_at() const override { return Instant{}; }
  bool has_unread_messages() const override { return true; }
  PeerState state() const override { return PeerState::kUnknown; }

 private:
  int& doorbells_;
};

constexpr std::uint32_t kMemorySize = 4 << 20;
constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

struct RingSide final : progress::ShardDriver::Host, Listener {
  RingSide(const Clock& clock, std::uint64_t ring_id) : driver{*this, clock, keys} {
    ring->id = ring_id;
  }

  std::shared_ptr<Link> link_to(const wire::Path& /*path*/, Qpn /*destination*/) override {
    return link;
  }
  void report(const Failure& /*failure*/) override {}
  void on_async_event(ibv_event_type /*type*/) override {}

  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(memory.data()); }
  std::uint64_t counter(Counter which) { return driver.shard().counters()[which]; }

  /// It gets no retry, so one false timeout fails it.
  QueuePair& add_qp(std::uint32_t number, std::uint32_t peer) {
    QueuePair& qp = *qps.emplace_back(
        std::make_unique<QueuePair>(driver.shard(),
                                    QueuePair::Config{.number = Qpn{number},
                                                      .capacities = {64, 64, 1, 1},
                                                      .send_completions = &cq,
                                                      .receive_completions = &cq},
                                    *this));
    QueuePair::Change change{.attributes = {.path_mtu = IBV_MTU_1024,
                                            .dest_qp_num = peer,
                                            .qp_access_flags = kAllRights,
                                            .max_rd_atomic = 4,
                                            .max_dest_rd_atomic = 4,
                                            .min_rnr_timer = 12,
                                            .timeout = 14,
                                            .rnr_retry = 7}};
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      change.attributes.qp_state = state;
      change.mask = mask_to_reach(state, IBV_QPT_RC);
      EXPECT_TRUE(qp.modify(change));
    }
    return qp;
  }

  void post(QueuePair& qp, ibv_wr_opcode opcode, const RingSide& far, std::uint32_t length = 8,
            unsigned flags = IBV_SEND_SIGNALED) const {
    ibv_sge sge{address(), length, key.value()};
    ASSERT_TRUE(qp.post_send({.sg_list = &sge,
                              .num_sge = 1,
                              .opcode = opcode,
                              .send_flags = flags,
                              .wr = {.rdma = {far.address(), far.key.value()}}}));
    qp.requester().transmit_posted();
  }

  /// Adds to the first word of `far`. What was there goes to our word number `result`.
  void post_add(QueuePair& qp, const RingSide& far, std::uint64_t add, std::size_t result) const {
    ibv_sge sge{address() + result * kWordSize, kWordSize, key.value()};
    ASSERT_TRUE(qp.post_send({.sg_list = &sge,
                              .num_sge = 1,
                              .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                              .send_flags = IBV_SEND_SIGNALED,
                              .wr = {.atomic = {far.address(), add, 0, far.key.value()}}}));
    qp.requester().transmit_posted();
  }
  std::uint64_t word(std::size_t number) const {
    return load_unaligned<std::uint64_t>(&memory[number * kWordSize]);
  }

  void post_receive(QueuePair& qp) const {
    ibv_sge sge{address(), 8, key.value()};
    ASSERT_TRUE(qp.post_receive({.sg_list = &sge, .num_sge = 1}));
  }

  using Results = std::vector<std::pair<ibv_wc_opcode, ibv_wc_status>>;
  Results completions() {
    Results all;
    while (!cq.empty()) {
      const ibv_wc& wc = cq.pop().wc;
      all.emplace_back(wc.opcode, wc.status);
    }
    return all;
  }

  int doorbells = 0;
  std::vector<std::uint8_t> memory = std::vector<std::uint8_t>(kMemorySize);
  Region region{address()};
  KeyTable keys{1};
  Key key = *keys.add_region(
      {.start = address(), .length = kMemorySize, .region = &region, .access = kAllRights});
  progress::ShardDriver driver;
  /// The one that it writes.
  std::shared_ptr<Ring> ring = std::make_shared<Ring>();
  std::shared_ptr<Link> link;
  CompletionQueue cq{256, false, *this};
  std::vector<std::unique_ptr<QueuePair>> qps;
};

class Rings : public testing::Test {
 protected:
  using Results = RingSide::Results;

  Rings() {
    a.link = a.driver.outgoing_rings().add({}, std::make_unique<CountingPeer>(b.doorbells), a.ring);
    b.link = b.driver.outgoing_rings().add({}, std::make_unique<CountingPeer>(a.doorbells), b.ring);
    accept(b, a);
    qp_a = &a.add_qp(10, 20);
    qp_b = &b.add_qp(20, 10);
  }

  static void accept(RingSide& reader, RingSide& writer) {
    reader.driver.add_ring(std::make_unique<CountingPeer>(writer.doorbells), writer.ring);
  }

  /// Lets time pass, in which only `sides` run.
  void run(
      Duration time, std::initializer_list<RingSide*> sides,
      const std::function<void()>& each_step = [] {}) {
    for (const Instant end = clock.time + time; clock.time < end; clock.time += 1ms) {
      for (RingSide* side : sides) {
        each_step();
        side->driver.serve();
        side->driver.advance(clock.time);
      }
    }
  }

  ManualClock clock;
  RingSide a{clock, 1};
  RingSide b{clock, 2};
  QueuePair* qp_a;
  QueuePair* qp_b;
};

TEST_F(Rings, TheCursorAcknowledgesASendAndNoPacketComesBack) {
  b.post_receive(*qp_b);
  a.post(*qp_a, IBV_WR_SEND, b);
  EXPECT_FALSE(a.driver.serve());
  EXPECT_TRUE(b.driver.serve());
  EXPECT_TRUE(a.driver.serve());
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_SEND, IBV_WC_SUCCESS}}));
  EXPECT_EQ(b.counter(Counter::kSentPackets), 0U);
}

TEST_F(Rings, TheCursorDoesNotAcknowledgeASendThatFoundNoReceive) {
  accept(a, b);
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  a.post(*qp_a, IBV_WR_SEND, b);
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  run(1s, {&a, &b});
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
  b.post_receive(*qp_b);
  run(10ms, {&a, &b});
  EXPECT_EQ(a.completions(),
            (Results{{IBV_WC_SEND, IBV_WC_SUCCESS}, {IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
}

TEST_F(Rings, TheCursorDoesNotAcknowledgeForAQpWhoseAnswersGoElsewhere) {
  accept(a, b);
  QueuePair& stranger = a.add_qp(11, 20);
  a.post(stranger, IBV_WR_RDMA_WRITE, b);
  run(100ms, {&a, &b});
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR}}));
}

TEST_F(Rings, ASendCompletesBeforeItsAnswerIsReceived) {
  accept(a, b);
  for (int turn = 0; turn < 3; ++turn) {
    a.post_receive(*qp_a);
    b.post_receive(*qp_b);
    a.post(*qp_a, IBV_WR_SEND, b);
    b.driver.serve(true);
    b.post(*qp_b, IBV_WR_SEND, a);
    a.driver.serve(true);
    EXPECT_EQ(a.completions(),
              (Results{{IBV_WC_SEND, IBV_WC_SUCCESS}, {IBV_WC_RECV, IBV_WC_SUCCESS}}));
  }
}

TEST_F(Rings, APollerThatWaitsInVainForAnAnswerLooksAtTheCursor) {
  accept(a, b);
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  b.driver.serve();
  b.post(*qp_b, IBV_WR_RDMA_WRITE, a);
  a.driver.serve();
  a.completions();

  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  b.driver.serve();
  EXPECT_FALSE(a.driver.serve(true));
  for (int poll = 0; poll < 1000; ++poll) a.driver.serve(true);
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
}

TEST_F(Rings, AWriteBehindAReadDoesNotCompleteBeforeIt) {
  a.post(*qp_a, IBV_WR_RDMA_READ, b);
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  run(10ms, {&a, &b});
  EXPECT_EQ(a.completions(), Results{});
  accept(a, b);
  a.driver.serve();
  EXPECT_EQ(a.completions(),
            (Results{{IBV_WC_RDMA_READ, IBV_WC_SUCCESS}, {IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
}

TEST_F(Rings, AnAtomicIsAnsweredInItsSlotAndNoPacketComesBack) {
  for (std::uint32_t turn = 0; turn < 2 * Ring::kSlots; ++turn) {
    a.post_add(*qp_a, b, 5, 0);
    ASSERT_FALSE(a.driver.serve(true));
    b.driver.serve();
    a.driver.serve(true);
    ASSERT_EQ(a.completions(), (Results{{IBV_WC_FETCH_ADD, IBV_WC_SUCCESS}}));
    ASSERT_EQ(a.word(0), std::uint64_t{5} * turn);
  }
  EXPECT_EQ(b.counter(Counter::kSentPackets), 0U);
}

TEST_F(Rings, TheReplyToASecondAtomicDoesNotOvertakeTheAnswerToTheFirst) {
  accept(a, b);
  for (std::size_t result = 0; result < 3; ++result) a.post_add(*qp_a, b, 5, result);
  b.driver.serve();
  a.driver.serve(true);
  EXPECT_EQ(a.completions(), Results(3, {IBV_WC_FETCH_ADD, IBV_WC_SUCCESS}));
  EXPECT_EQ((std::array{a.word(0), a.word(1), a.word(2), b.word(0)}),
            (std::array<std::uint64_t, 4>{0, 5, 10, 15}));
}

TEST_F(Rings, AnAtomicBehindASendThatFoundNoReceiveIsExecutedOnce) {
  accept(a, b);
  a.post(*qp_a, IBV_WR_SEND, b, 0);
  a.post_add(*qp_a, b, 5, 1);
  run(100ms, {&a, &b});
  EXPECT_EQ(a.completions(), Results{});
  b.post_receive(*qp_b);
  run(10ms, {&a, &b});
  EXPECT_EQ(a.completions(),
            (Results{{IBV_WC_SEND, IBV_WC_SUCCESS}, {IBV_WC_FETCH_ADD, IBV_WC_SUCCESS}}));
  EXPECT_EQ(a.word(1), 0U);
  EXPECT_EQ(b.word(0), 5U);
}

/// It has read the message that brought the ring. As with a real one, a look shows at the next
/// call.
struct WatchedPeer : CountingPeer {
  WatchedPeer(int& doorbells, const Clock& time) : CountingPeer{doorbells}, clock{time} {}
  bool has_unread_messages() const override { return false; }
  std::optional<Instant> seen_running_at() const override {
    return std::exchange(last_look, is_stopped ? std::nullopt : std::optional{clock.now()});
  }

  const Clock& clock;
  bool is_stopped = false;
  mutable std::optional<Instant> last_look = Instant{};
};

TEST_F(Rings, ARequestFailsIfItsPeerReadsMessagesButNeverTakesTheRing) {
  struct PingedPeer final : WatchedPeer {
    using WatchedPeer::WatchedPeer;
    bool has_unread_messages() const override { return is_pinged; }
    PeerState state() const override {
      is_pinged = true;
      return PeerState::kUnknown;
    }
    mutable bool is_pinged = false;
  };
  auto peer = std::make_unique<PingedPeer>(a.doorbells, clock);
  bool& is_pinged = peer->is_pinged;
  b.link = b.driver.outgoing_rings().add(Qpn{11}, std::move(peer), std::make_shared<Ring>());
  b.post(b.add_qp(21, 11), IBV_WR_RDMA_WRITE, a);
  run(2s, {&b}, [&] { is_pinged = false; });
  EXPECT_EQ(b.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR}}));
}

TEST_F(Rings, TheTimeForWhichAReaderWasStoppedDoesNotCountAsARefusalOfTheRing) {
  auto peer = std::make_unique<WatchedPeer>(a.doorbells, clock);
  bool& is_stopped = peer->is_stopped;
  is_stopped = true;
  const auto link =
      b.driver.outgoing_rings().add(Qpn{11}, std::move(peer), std::make_shared<Ring>());
  const auto expect_patience = [&] { ASSERT_FALSE(link->is_refused()); };
  // At first the calls are so rare that what is known of the reader is always old.
  for (int calls = 0; calls < 3; ++calls) {
    expect_patience();
    run(2s, {&b});
  }
  run(1s, {&b}, expect_patience);
  is_stopped = false;
  run(700ms, {&b}, expect_patience);
  run(500ms, {&b}, [&] { (void)link->is_refused(); });
  EXPECT_TRUE(link->is_refused());
}

TEST_F(Rings, AResponseWhosePsnHasMoreThan24BitsIsTakenByThose) {
  accept(a, b);
  a.post(*qp_a, IBV_WR_RDMA_READ, b);
  b.driver.serve();
  // The first slot has the route.
  wire::Header& response = b.ring->slot_at(1).header;
  ASSERT_EQ(response.opcode.kind(), wire::Kind::kReadResponse);
  response.psn = std::bit_cast<Psn>(response.psn.value() | 1U << 24);
  a.driver.serve();
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_READ, IBV_WC_SUCCESS}}));
}

TEST_F(Rings, ASlotThatWasDeclinedOnceIsAcknowledgedOnTheNextLap) {
  accept(a, b);
  a.post(*qp_a, IBV_WR_SEND, b);
  run(3ms, {&a, &b});
  b.post_receive(*qp_b);
  run(3ms, {&a, &b});
  ASSERT_EQ(a.completions(), (Results{{IBV_WC_SEND, IBV_WC_SUCCESS}}));
  for (std::uint32_t slot = 0; slot < Ring::kSlots; ++slot) {
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
    b.driver.serve();
    a.driver.serve();
    ASSERT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}})) << slot;
  }
}

TEST_F(Rings, BurstsOfEverySizeArriveInOrderAcrossLaps) {
  std::uint32_t sent = 0;
  for (std::uint32_t burst = 1; sent < 3 * Ring::kSlots; burst = burst % 63 + 1) {
    for (std::uint32_t index = 0; index < burst; ++index, ++sent) {
      const std::size_t offset = sent * sizeof(sent);
      store_unaligned(&a.memory[offset], sent);
      ibv_sge sge{a.address() + offset, 4, a.key.value()};
      ASSERT_TRUE(qp_a->post_send({.wr_id = sent,
                                   .sg_list = &sge,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_RDMA_WRITE,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .wr = {.rdma = {b.address() + offset, b.key.value()}}}));
    }
    qp_a->requester().transmit_posted();
    while (b.driver.serve()) a.driver.serve();
    ASSERT_EQ(a.cq.size(), burst);
    for (std::uint32_t id = sent - burst; id != sent; ++id) ASSERT_EQ(a.cq.pop().wc.wr_id, id);
  }
  EXPECT_EQ(a.memory, b.memory);
}

TEST_F(Rings, OnlyBulkUsesMoreThanTheFirstPartOfTheDataArea) {
  const auto rest_is_untouched = [&] {
    return std::all_of(a.ring->data.begin() + Ring::kNarrowBytes, a.ring->data.end(),
                       [](std::uint8_t byte) { return byte == 0; });
  };
  const auto write = [&](std::uint32_t size, std::uint8_t first) {
    std::iota(a.memory.begin(), a.memory.begin() + size, first);
    a.memory[size / 3] = 0xff;
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b, size);
    while (b.driver.serve()) a.driver.serve();
    ASSERT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
    ASSERT_TRUE(std::equal(a.memory.data(), a.memory.data() + size, b.memory.data()));
  };
  for (std::uint8_t turn = 0; turn < 100; ++turn) write(30'001, turn);
  EXPECT_TRUE(rest_is_untouched());
  for (std::uint8_t turn = 0; turn < 3; ++turn) write(kMemorySize - 100 * turn - 1, turn);
  EXPECT_FALSE(rest_is_untouched());
}

TEST_F(Rings, AKeyThatIsRevokedInAStreamOfWritesFailsTheNext) {
  accept(a, b);
  for (int turn = 0; turn < 4; ++turn) {
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
    run(1ms, {&b, &a});
    ASSERT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
  }
  ASSERT_TRUE(b.keys.revoke(b.key));
  a.memory.front() = 1;
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  run(1ms, {&b, &a});
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR}}));
  EXPECT_EQ(b.memory.front(), 0);
}

TEST_F(Rings, AQpThatIsDrainedInAStreamOfWritesSendsNoMore) {
  for (int turn = 0; turn < 4; ++turn) {
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
    run(1ms, {&b, &a});
  }
  ASSERT_EQ(a.completions().size(), 4U);
  ASSERT_TRUE(qp_a->modify({.attributes = {.qp_state = IBV_QPS_SQD}, .mask = IBV_QP_STATE}));
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  EXPECT_FALSE(b.driver.serve());
}

TEST_F(Rings, AWriterThatSleepsIsWokenOnceWhenItsRequestsAreExecuted) {
  a.driver.request_doorbells();
  for (int request = 0; request < 2; ++request) {
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
    b.driver.serve();
  }
  EXPECT_EQ(a.doorbells, 1);
}

TEST_F(Rings, AWaitersDoorbellSparesTheProgressThreadUnlessThatHasAskedTooOrTheWaiterIsGone) {
  const auto doorbells_after = [&](std::initializer_list<Doorbell> asked) {
    for (const Doorbell doorbell : asked) EXPECT_TRUE(a.driver.request_doorbells(doorbell));
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
    b.driver.serve();
    return std::exchange(a.doorbells, 0);
  };
  EXPECT_EQ(doorbells_after({CountingPeer::kWaiter}), 0);
  EXPECT_EQ(doorbells_after({Doorbell::kProgressThread, CountingPeer::kWaiter}), 1);
  EXPECT_EQ(doorbells_after({CountingPeer::kWaiter, Doorbell::kProgressThread}), 1);
  EXPECT_EQ(doorbells_after({CountingPeer::kWaiter, CountingPeer::kWaiterThatIsGone}), 1);
}

TEST_F(Rings, APeerThatDoesNotReadIsWaitedFor) {
  a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
  run(5s, {&a});
  run(1s, {&a, &b});
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_WRITE, IBV_WC_SUCCESS}}));
}

TEST_F(Rings, AnAnswerInARingThatWeHaveYetToTakeIsWaitedFor) {
  a.post(*qp_a, IBV_WR_RDMA_READ, b);
  run(5s, {&a, &b});
  accept(a, b);
  run(1s, {&a, &b});
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_READ, IBV_WC_SUCCESS}}));
}

TEST_F(Rings, AnAnswerThatQueuesBehindThoseOfOtherQpsIsWaitedFor) {
  constexpr std::uint32_t kQps = 8;
  accept(a, b);
  for (std::uint32_t index = 0; index < kQps; ++index) {
    b.add_qp(200 + index, 100 + index);
    a.post(a.add_qp(100 + index, 200 + index), IBV_WR_RDMA_READ, b, kMemorySize);
  }
  // A step reads 64 KiB, so the last QP hears nothing for several timeouts.
  run(2s, {&a, &b});
  EXPECT_EQ(a.completions(), (Results(kQps, {IBV_WC_RDMA_READ, IBV_WC_SUCCESS})));
  EXPECT_EQ(b.counter(Counter::kDuplicateRequests), 0U);
}

TEST_F(Rings, ADeadQpTimesOutOnTimeThoughTheRingIsNeverEmpty) {
  accept(a, b);
  QueuePair& lost = a.add_qp(11, 21);
  a.post(lost, IBV_WR_RDMA_READ, b);
  const auto keep_busy = [&] {
    a.post(*qp_a, IBV_WR_RDMA_WRITE, b);
    while (!a.cq.empty()) a.cq.pop();
  };
  run(66ms, {&b, &a}, keep_busy);
  EXPECT_EQ(lost.state(), IBV_QPS_RTS);
  run(5ms, {&b, &a}, keep_busy);
  EXPECT_EQ(lost.first_cause(), cause::NoAnswer::kNumber);
}

TEST_F(Rings, AReadWhoseResponderIsResetInMidAnswerTimesOut) {
  accept(a, b);
  a.post(*qp_a, IBV_WR_RDMA_READ, b, kMemorySize);
  b.driver.serve();
  ASSERT_TRUE(qp_b->modify({.attributes = {.qp_state = IBV_QPS_RESET}, .mask = IBV_QP_STATE}));
  run(200ms, {&a, &b});
  EXPECT_EQ(a.completions(), (Results{{IBV_WC_RDMA_READ, IBV_WC_RETRY_EXC_ERR}}));
}

}  // namespace
}  // namespace softhca::transport
