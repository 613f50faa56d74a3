#include "core/device/firmware.hpp"

#include <gtest/gtest.h>

#include "core/transport/qp_transitions.hpp"

// The linker sends this program's calls of operator new to fallible_new(). Replacing the operator
// would hide it from the sanitizers.
void* usual_new(std::size_t size) asm("__real__Znwm");
void* fallible_new(std::size_t size) asm("__wrap__Znwm");

namespace {
/// Which of the coming allocations fails, counted from 1. None does if it is 0.
int failing_allocation = 0;
}  // namespace

void* fallible_new(std::size_t size) {
  const bool fails = failing_allocation == 1;
  if (failing_allocation > 0) --failing_allocation;
  if (fails) throw std::bad_alloc{};
  return usual_new(size);
}

namespace softhca::adapter {
namespace {

/// A machine with one block of QP numbers and no network.
struct Machine : Platform, transport::Environment, transport::Listener {
  transport::Shard& lock_shard(ShardIndex /*index*/) override {
    if (is_out_of_memory) throw std::bad_alloc{};
    ++locks_held;
    return shard;
  }
  void unlock_shard(ShardIndex /*index*/) override { --locks_held; }
  void join_shards(ShardIndex /*a*/, ShardIndex /*b*/) override {}
  Result<Block> claim_block() override { return 1; }
  std::unique_ptr<transport::Region> pin(std::uintptr_t, std::uint64_t, bool) override {
    return nullptr;
  }
  std::optional<Gid> gid(PortNumber /*port*/, std::uint32_t /*index*/) override {
    return Gid::from_ipv4(0x7f000001);
  }
  std::uint32_t port_mtu(PortNumber /*port*/) override { return wire::kMaxMtu; }
  Result<> prepare_link(ShardIndex, const wire::Path&, Qpn) override {
    EXPECT_EQ(locks_held, 0);
    return refuse(EMFILE, refusal::TooMany{"descriptor", 0});
  }
  void expect_datagrams() override {}
  Result<> join_group(const Gid& /*group*/, Qpn /*member*/) override { return {}; }
  void leave_group(const Gid& /*group*/, Qpn /*member*/) override {}

  std::shared_ptr<transport::Link> link_to(const wire::Path&, Qpn) override { return nullptr; }
  void report(const transport::Failure& /*failure*/) override {}
  Instant timestamp() override { return {}; }
  void on_async_event(ibv_event_type /*type*/) override {}

  transport::KeyTable keys{1};
  transport::Shard shard{*this, keys};
  bool is_out_of_memory = false;
  int locks_held = 0;
};

struct FirmwareTest : testing::Test {
  Machine machine;
  Firmware firmware{{}, machine, machine.keys};
  ContextId context = *firmware.run({}, command::OpenContext{});
  Handle cq = firmware.run(context, command::CreateCq{1, false, &machine})->handle;
  command::CreateQp create_qp{.type = IBV_QPT_RC,
                              .domain = *firmware.run(context, command::AllocateDomain{}),
                              .send_cq = cq,
                              .receive_cq = cq,
                              .listener = &machine};

  /// Fails each allocation of the command in turn, and returns the key that it gets in the end.
  Key key_after_shortages(const auto& command) {
    for (int failing = 1;; ++failing) {
      failing_allocation = failing;
      try {
        const auto created = firmware.run(context, command);
        failing_allocation = 0;
        EXPECT_GT(failing, 1);
        return created->object->key;
      } catch (const std::bad_alloc&) {
        continue;
      }
    }
  }
};

TEST_F(FirmwareTest, ARegionThatRunsOutOfMemoryTakesNoKey) {
  const command::RegisterRegion region{.domain = create_qp.domain, .access = IBV_ACCESS_ON_DEMAND};
  EXPECT_EQ(key_after_shortages(region), *transport::KeyTable{1}.add_region({}));
}

TEST_F(FirmwareTest, AWindowThatRunsOutOfMemoryTakesNoKey) {
  const command::AllocateWindow window{create_qp.domain, IBV_MW_TYPE_2};
  EXPECT_EQ(key_after_shortages(window), *transport::KeyTable{1}.add_window({}, IBV_MW_TYPE_2));
}

TEST_F(FirmwareTest, AQpThatRunsOutOfMemoryLeavesItsNumberFree) {
  machine.is_out_of_memory = true;
  EXPECT_THROW((void)firmware.run(context, create_qp), std::bad_alloc);
  machine.is_out_of_memory = false;
  EXPECT_EQ(firmware.run(context, create_qp)->object->qp->number(), first_qpn(1, 0));
}

TEST_F(FirmwareTest, ALinkIsPreparedWithNoShardLocked) {
  const Handle qp = firmware.run(context, create_qp)->handle;
  const auto modify = [&](ibv_qp_state state) {
    const ibv_ah_attr address{
        .grh{.dgid{.raw{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}}},
        .is_global = 1,
        .port_num = 1};
    const ibv_qp_attr attributes{
        .qp_state = state, .path_mtu = IBV_MTU_1024, .ah_attr = address, .port_num = 1};
    const int mask = transport::mask_to_reach(state, IBV_QPT_RC);
    return firmware.run(context, command::ModifyQp{qp, {}, attributes, mask});
  };
  ASSERT_TRUE(modify(IBV_QPS_INIT));
  EXPECT_EQ(modify(IBV_QPS_RTR).error().error, EMFILE);
}

}  // namespace
}  // namespace softhca::adapter
