// A persistent flush waits for a write-back, which the environment does with the shard unlocked.
#include <gmock/gmock.h>

#include "core/transport/qp_transitions.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

using enum wire::Operation;
using ::testing::ElementsAre;

/// One responder, and everything around it.
class PersistentFlush : public ::testing::Test, Environment, Listener {
 protected:
  struct Wire : Link {
    Wire() : Link{{}} {}
    std::uint8_t* begin(const wire::Path& /*path*/, const wire::Header& header,
                        std::uint32_t /*payload_size*/, std::uint32_t /*mtu*/) override {
      begun = header;
      return payload.data();
    }
    void commit() override { sent.push_back(begun.opcode.operation()); }

    std::array<std::uint8_t, wire::kMinMtu> payload{};
    wire::Header begun;
    std::vector<wire::Operation> sent;
  };

  PersistentFlush() { connect(); }

  void connect() {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      const ibv_qp_attr attributes{.qp_state = state,
                                   .path_mtu = IBV_MTU_256,
                                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                   .max_dest_rd_atomic = 2};
      ASSERT_TRUE(qp.modify({attributes, mask_to_reach(state, IBV_QPT_RC)}));
    }
  }

  /// A write stores its own PSN in `word`.
  void deliver(wire::Operation operation, std::uint64_t psn) {
    constexpr std::uint8_t kPersistent = 2;
    const wire::Header header{.opcode = {wire::Service::kRc, operation},
                              .ack_requested = true,
                              .flush_scope = kPersistent,
                              .dest_qp = qp.number(),
                              .psn = Psn(psn),
                              .remote_key = key,
                              .length = sizeof word};
    shard.deliver({{header, operation == kFlush ? Bytes{} : bytes_of(psn)}, &path});
    shard.send_acknowledgements();
  }
  void finish(std::size_t index, bool is_written) {
    shard.finish_write_back(WriteBack{asked.at(index)}, is_written);
    shard.send_acknowledgements();
  }

  std::shared_ptr<Link> link_to(const wire::Path& /*path*/, Qpn /*qp*/) override { return link; }
  void report(const Failure& /*failure*/) override {}
  Instant timestamp() override { return {}; }
  std::optional<bool> persist(const WriteBack& write_back) override {
    asked.push_back(write_back);
    return std::nullopt;
  }
  void on_async_event(ibv_event_type /*type*/) override {}

  std::vector<WriteBack> asked;
  std::shared_ptr<Wire> link = std::make_shared<Wire>();
  wire::Path path;
  std::uint64_t word = 99;
  Region region{reinterpret_cast<std::uintptr_t>(&word)};
  KeyTable keys{1};
  Key key = *keys.add_region({.length = sizeof word,
                              .region = &region,
                              .access = IBV_ACCESS_REMOTE_WRITE | kAccessFlushPersistent});
  Shard shard{*this, keys};
  CompletionQueue cq{1, false, *this};
  QueuePair qp{
      shard, {.number = Qpn{7}, .send_completions = &cq, .receive_completions = &cq}, *this};
};

TEST_F(PersistentFlush, LaterRequestsWaitForTheWriteBack) {
  deliver(kWriteOnly, 0);
  deliver(kFlush, 1);
  deliver(kWriteOnly, 2);
  deliver(kFlush, 3);
  ASSERT_EQ(asked.size(), 1U);
  EXPECT_EQ(static_cast<void*>(asked[0].extents.at(0).data()), &word);
  EXPECT_EQ(word, 0U);
  EXPECT_THAT(link->sent, ElementsAre(kAcknowledge));

  finish(0, true);
  EXPECT_EQ(word, 2U);
  finish(1, true);
  EXPECT_THAT(link->sent,
              ElementsAre(kAcknowledge, kReadResponseOnly, kAcknowledge, kReadResponseOnly));
}

TEST_F(PersistentFlush, ARepeatedFlushIsWrittenBackOnce) {
  deliver(kFlush, 0);
  deliver(kFlush, 0);
  finish(0, true);
  EXPECT_EQ(asked.size(), 1U);
}

TEST_F(PersistentFlush, AFailedWriteBackEndsTheQpBeforeLaterRequests) {
  deliver(kFlush, 0);
  deliver(kWriteOnly, 1);
  finish(0, false);
  EXPECT_EQ(qp.first_cause(), cause::FlushFailed::kNumber);
  EXPECT_EQ(link->begun.syndrome, wire::Syndrome::nak(wire::NakCode::kRemoteAccess));
  EXPECT_EQ(word, 99U);
}

TEST_F(PersistentFlush, AWriteBackFromBeforeAResetAnswersNothing) {
  deliver(kFlush, 0);
  ASSERT_TRUE(qp.modify({{.qp_state = IBV_QPS_RESET}, IBV_QP_STATE}));
  connect();
  deliver(kFlush, 0);
  finish(0, true);
  EXPECT_TRUE(link->sent.empty());
  finish(1, true);
  EXPECT_THAT(link->sent, ElementsAre(kReadResponseOnly));
}

}  // namespace
}  // namespace softhca::transport
