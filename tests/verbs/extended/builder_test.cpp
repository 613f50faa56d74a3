// Posting with ibv_wr_*, and the operations that only it can express.

#include <cstring>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

// These came after the headers that the tests are built with.
constexpr std::uint64_t kWithFlush = 1 << 11;
constexpr unsigned kAccessFlushGlobal = 1 << 8;
constexpr unsigned kAccessFlushPersistent = 1 << 9;
constexpr std::uint8_t kFlushGlobal = 1;
constexpr std::uint8_t kFlushPersistent = 2;
constexpr int kFlushCompletion = 8;

void flush(ibv_qp_ex* qp, Remote start, std::size_t length, std::uint8_t placement) {
  void (*function)(ibv_qp_ex*, std::uint32_t, std::uint64_t, std::size_t, std::uint8_t,
                   std::uint8_t) = nullptr;
  std::memcpy(static_cast<void*>(&function),
              reinterpret_cast<char*>(qp) + offsetof(ibv_qp_ex, wr_atomic_write) + sizeof function,
              sizeof function);
  function(qp, start.key, start.address, length, placement, 0);
}

ibv_qp* try_builder_qp(const Endpoint& end, ibv_pd* pd, std::uint64_t operations) {
  ibv_qp_init_attr_ex init{.send_cq = end.send_cq.get(),
                           .recv_cq = end.receive_cq.get(),
                           .cap = end.granted,
                           .qp_type = end.options.type,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = pd,
                           .send_ops_flags = operations};
  return ibv_create_qp_ex(end.device.context(), &init);
}

struct Builder : testing::Test {
  Builder() {
    a.qp = own(try_builder_qp(a, a.device.pd(),
                              IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                                  IBV_QP_EX_WITH_ATOMIC_WRITE | kWithFlush));
    qp = ibv_qp_to_qp_ex(a.qp.get());
    connect(a, b);
    fill(a.buffer.bytes(), 1);
    qp->wr_flags = IBV_SEND_SIGNALED;
  }

  /// Writes 8 bytes, from and to the place with this index.
  void add_write(std::uint64_t index) const {
    qp->wr_id = index;
    ibv_wr_rdma_write(qp, a.peer.buffer.key, a.peer.buffer.address + 8 * index);
    const ibv_sge from = a.buffer.sge(8 * index, 8);
    ibv_wr_set_sge(qp, from.lkey, from.addr, from.length);
  }

  /// Only a write that is posted now may ever complete or land.
  void expect_nothing_was_posted() const {
    a.run(Write{a.buffer.sge(0, 8), a.peer.buffer + 1000}.id(99));
    EXPECT_TRUE(all_zero(b.buffer.bytes(0, 1000)));
  }

  Endpoint a;
  Endpoint b;
  ibv_qp_ex* qp;
};

TEST_F(Builder, ABatchLeavesInOrderOnceItIsComplete) {
  ibv_wr_start(qp);
  for (std::uint64_t index = 0; index < 3; ++index) add_write(index);
  EXPECT_TRUE(a.send_cq.stays_empty());
  must(ibv_wr_complete(qp));
  for (std::uint64_t index = 0; index < 3; ++index) a.send_cq.expect(index);
  EXPECT_TRUE(same(b.buffer.bytes(0, 24), a.buffer.bytes(0, 24)));
}

TEST_F(Builder, AnAbortedBatchIsForgotten) {
  ibv_wr_start(qp);
  add_write(0);
  ibv_wr_abort(qp);
  ibv_wr_start(qp);
  must(ibv_wr_complete(qp));
  expect_nothing_was_posted();
}

TEST_F(Builder, AnOperationThatWasNotAskedForSpoilsItsBatch) {
  ibv_wr_start(qp);
  add_write(0);
  ibv_wr_rdma_read(qp, a.peer.buffer.key, a.peer.buffer.address);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  expect_nothing_was_posted();
}

TEST_F(Builder, ABatchThatDoesNotFitPostsNothing) {
  a.post(Write{a.buffer.sge(0, 8), a.peer.buffer + 1000}.unsignaled());
  for (const std::uint32_t count : {a.granted.max_send_wr, a.granted.max_send_wr + 1}) {
    ibv_wr_start(qp);
    for (std::uint32_t index = 0; index < count; ++index) add_write(index);
    EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  }
  expect_nothing_was_posted();
}

TEST_F(Builder, InlineDataIsTakenWhenItIsSet) {
  std::vector<std::uint8_t> data = pattern(100, 2);
  const std::array<ibv_data_buf, 2> halves{{{data.data(), 30}, {&data[30], 70}}};
  b.receive(b.buffer.sge());
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  ibv_wr_set_inline_data_list(qp, halves.size(), halves.data());
  fill(data, 3);
  must(ibv_wr_complete(qp));
  EXPECT_EQ(b.receive_cq.next().byte_len, 100U);
  EXPECT_TRUE(same(b.buffer.bytes(0, 100), pattern(100, 2)));
}

TEST_F(Builder, TooMuchInlineDataIsRefused) {
  ibv_wr_start(qp);
  add_write(0);
  ibv_wr_set_inline_data(qp, a.buffer.bytes().data(), a.granted.max_inline_data + 1);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  expect_nothing_was_posted();
}

TEST_F(Builder, ThreadsTakeTurnsWithTheirBatches) {
  constexpr unsigned kThreads = 4;
  constexpr std::uint64_t kEach = 16;
  in_parallel(kThreads, [&](unsigned thread) {
    ibv_wr_start(qp);
    for (std::uint64_t index = 0; index < kEach; ++index) {
      add_write(thread * kEach + index);
      sched_yield();
    }
    must(ibv_wr_complete(qp));
  });
  for (unsigned batch = 0; batch < kThreads; ++batch) {
    const std::uint64_t first = a.send_cq.next().wr_id;
    for (std::uint64_t index = 1; index < kEach; ++index) a.send_cq.expect(first + index);
  }
  EXPECT_TRUE(same(b.buffer.bytes(0, 512), a.buffer.bytes(0, 512)));
}

TEST_F(Builder, AnAtomicWriteStoresOneAlignedWord) {
  const std::uint64_t word = 0x0102'0304'0506'0708;
  for (const std::uint64_t offset : {16, 20}) {
    ibv_wr_start(qp);
    ibv_wr_atomic_write(qp, a.peer.buffer.key, a.peer.buffer.address + offset, &word);
    must(ibv_wr_complete(qp));
  }
  EXPECT_EQ(a.send_cq.next().opcode, IBV_WC_ATOMIC_WRITE);
  a.send_cq.next(IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(b.buffer.word(16), word);
  EXPECT_EQ(b.buffer.word(24), 0U);
}

TEST(ExactSizes, AnAtomicWriteNeedsNoRoomForInlineData) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    setenv("SOFTHCA_HOSTILE", "1", 1);
    Endpoint a;
    Endpoint b;
    a.granted.max_inline_data = 0;
    a.qp = own(try_builder_qp(a, a.device.pd(), IBV_QP_EX_WITH_ATOMIC_WRITE));
    connect(a, b);
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp.get());
    const std::uint64_t word = 42;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_start(qp);
    ibv_wr_atomic_write(qp, a.peer.buffer.key, a.peer.buffer.address, &word);
    must(ibv_wr_complete(qp));
    a.send_cq.next();
    EXPECT_EQ(b.buffer.word(), word);
  }};
}

TEST_F(Builder, AFlushNeedsTheRightForItsPlacement) {
  const Region both{b.device, kPage, kFullAccess | kAccessFlushGlobal | kAccessFlushPersistent};
  const Region global{b.device, kPage, kFullAccess | kAccessFlushGlobal};
  ibv_wr_start(qp);
  flush(qp, both.remote(), kPage, kFlushPersistent);
  flush(qp, global.remote(), kPage, kFlushGlobal);
  flush(qp, global.remote(), kPage, kFlushPersistent);
  must(ibv_wr_complete(qp));
  for (int allowed = 0; allowed < 2; ++allowed) {
    EXPECT_EQ(static_cast<int>(a.send_cq.next().opcode), kFlushCompletion);
  }
  a.send_cq.next(IBV_WC_REM_ACCESS_ERR);
}

TEST(BuilderCreation, EachTypeOffersOnlyItsOwnOperations) {
  const Endpoint ud{{.type = IBV_QPT_UD}};
  const Endpoint uc{{.type = IBV_QPT_UC}};
  EXPECT_EQ(refusal(try_builder_qp(ud, ud.device.pd(), IBV_QP_EX_WITH_RDMA_WRITE)), EOPNOTSUPP);
  EXPECT_EQ(refusal(try_builder_qp(uc, uc.device.pd(), IBV_QP_EX_WITH_RDMA_WRITE)), 0);
  EXPECT_EQ(refusal(try_builder_qp(uc, uc.device.pd(), IBV_QP_EX_WITH_RDMA_READ)), EOPNOTSUPP);
  EXPECT_EQ(ibv_qp_to_qp_ex(uc.qp.get()), nullptr);
}

TEST(ParentDomain, StandsForItsProtectionDomainAndKeepsBothPartsAlive) {
  Endpoint a;
  Endpoint b;
  ibv_td_init_attr no_options{};
  ibv_td* thread = ibv_alloc_td(a.device.context(), &no_options);
  ASSERT_NE(thread, nullptr);
  ibv_parent_domain_init_attr parts{.pd = a.device.pd(), .td = thread};
  auto parent = own(ibv_alloc_parent_domain(a.device.context(), &parts));
  a.qp = own(try_builder_qp(a, parent.get(), IBV_QP_EX_WITH_SEND));
  connect(a, b);
  expect_delivery(a, b);

  EXPECT_EQ(ibv_dealloc_pd(parent.get()), EBUSY);
  a.qp.reset();
  EXPECT_EQ(ibv_dealloc_td(thread), EBUSY);
  parent.reset();
  EXPECT_EQ(ibv_dealloc_td(thread), 0);
}

}  // namespace
}  // namespace softhca::test
