// When a refusal is explained, and what the messages say of objects, keys, limits and both ends.
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>

#include "scene.hpp"

/// What assert() calls, which <assert.h> hides under NDEBUG.
extern "C" void fail_assertion(const char*, const char*, unsigned,
                               const char*) asm("__assert_fail");

namespace softhca::test {
namespace {

/// What a child says, up to and including whatever end `body` brings about.
std::string said_until_the_end(const std::function<void()>& body) {
  const CapturedStderr log;
  Peer::forked([&](const Mailbox&) {
    constexpr rlimit kNoCore{};
    setrlimit(RLIMIT_CORE, &kNoCore);
    // A sanitizer's handler would end the process in its own way.
    std::signal(SIGSEGV, SIG_DFL);
    body();
  }).wait();
  return log.text();
}

bool has_spoken() { return lseek(STDERR_FILENO, 0, SEEK_END) > 0; }

int try_rtr_without_gid(Endpoint& endpoint) {
  endpoint.connect(endpoint.address(), IBV_QPS_INIT);
  ibv_qp_attr attributes = endpoint.attributes(IBV_QPS_RTR);
  attributes.ah_attr.is_global = 0;
  return endpoint.try_modify(attributes,
                             IBV_QP_STATE | required_attributes(IBV_QPT_RC, IBV_QPS_RTR));
}

Owned<ibv_qp> try_inline_size(const Endpoint& model, std::uint32_t size) {
  ibv_qp_init_attr wanted{.send_cq = model.send_cq.get(),
                          .recv_cq = model.send_cq.get(),
                          .cap = {1, 1, 1, 1, size},
                          .qp_type = IBV_QPT_RC};
  return Owned<ibv_qp>{ibv_create_qp(model.device.pd(), &wanted)};
}

const std::pair<const char*, void (*)()> kFailures[] = {
    {"exited with 3", [] { std::exit(3); }},
    {"exited with 4", [] { _exit(4); }},
    {"aborted", [] { std::abort(); }},
    {"aborted", [] { fail_assertion("false", __FILE__, __LINE__, "test"); }},
    {"crashed",
     [] {
       *static_cast<volatile std::uint8_t*>(
           Mapping{kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS}.bytes().data()) = 1;
     }},
};

TEST(RefusedCall, AProbeIsExplainedHoweverTheProgramFails) {
  for (const auto& failure : kFailures) {
    const std::string log = said_until_the_end([&] {
      const Endpoint model;
      if (!try_inline_size(model, 5000) && !has_spoken()) failure.second();
    });
    EXPECT_TRUE(says(
        log, std::string{"before the program "} + failure.first +
                 ", ibv_create_qp failed with EINVAL: max_inline_data is 5000; the "
                 "limit is [0-9]+\n  note: the limit is max_inline_data of the default profile"));
  }
}

TEST(RefusedCall, AProbeIsForgottenOnceTheProgramHasSucceeded) {
  const std::function<void(Endpoint&)> sequels[] = {
      [](Endpoint&) { std::exit(0); }, [](Endpoint& model) { try_inline_size(model, 16); },
      [](Endpoint& model) { model.connect(model.address()); }};
  for (const auto& sequel : sequels) {
    const std::string log = said_until_the_end([&] {
      Endpoint model;
      try_inline_size(model, 5000);
      sequel(model);
      std::exit(1);
    });
    EXPECT_FALSE(says(log, "softhca"));
  }
}

TEST(RefusedCall, AFullQueueIsBlamedOnlyIfNoLaterPostSucceeded) {
  for (const bool recovers : {false, true}) {
    const std::string log = said_until_the_end([&] {
      Endpoint a{{.depth = 1}};
      a.connect(a.address());
      a.post(Write{{}, {}});
      EXPECT_EQ(a.try_post(Write{{}, {}}), ENOMEM);
      a.send_cq.next();
      if (recovers) a.run(Write{{}, {}});
      _exit(1);
    });
    EXPECT_EQ(static_cast<bool>(says(log, "slots of the send queue are in use")), !recovers) << log;
  }
}

TEST(RefusedCall, AWrongAttributeIsExplainedWhateverTheProgramDoesNext) {
  const auto carry_on = [] { _exit(eventually(has_spoken) ? 0 : pause()); };
  const auto succeed = [] { std::exit(0); };
  for (void (*sequel)() : {+carry_on, +succeed, kFailures[1].second, kFailures[2].second}) {
    const std::string log = said_until_the_end([&] {
      Endpoint a;
      try_rtr_without_gid(a);
      a.move_to(IBV_QPS_ERR);
      sequel();
    });
    EXPECT_TRUE(says(log, "^softhca.[0-9]+.: ibv_modify_qp failed with EINVAL: is_global is 0"));
  }
}

TEST(RefusedCall, AWrongAttributeIsNotBlamedOnceTheSameQpHasBeenPutRight) {
  for (const bool is_same : {false, true}) {
    const std::string log = said_until_the_end([&] {
      Endpoint a;
      Endpoint other;
      try_rtr_without_gid(a);
      is_same ? a.move_to(IBV_QPS_RTR) : other.connect(other.address());
      _exit(101);
    });
    EXPECT_EQ(static_cast<bool>(says(log, "ibv_modify_qp")), !is_same) << log;
  }
}

TEST(RefusedCall, ADestroyNamesTheObjectsInItsWay) {
  const std::string log = said_until_the_end([] {
    const Endpoint a;
    const Device other = a.device.with_another_pd();
    const Region forgotten{other, 8};
    EXPECT_EQ(ibv_dealloc_pd(other.pd()), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(a.send_cq.get()), EBUSY);
    _exit(1);
  });
  EXPECT_TRUE(
      says(log, "EBUSY: the protection domain is still used by the region of 8 bytes at 0x"));
  EXPECT_TRUE(says(log, "EBUSY: the CQ is still used by the RC QP 0x[0-9a-f]+\n  try: "));
}

TEST(RefusedCall, AnObjectOfAnotherContextIsToldFromADestroyedOne) {
  const std::string log = run_scene({}, [] {
    Endpoint a;
    const Device other;
    const Device own_device = std::exchange(a.device, other);
    EXPECT_FALSE(try_inline_size(a, 0));
    a.device = own_device;
  });
  EXPECT_TRUE(says(log, "ibv_create_qp failed with [A-Z]+: the .* belongs to another context"));
}

TEST(RefusedCall, ALimitIsNamedWithWhereItComesFrom) {
  const std::string log = run_with_profile("[limits]\nlocked_memory = \"1MiB\"\n", [] {
    Endpoint a{{.max_sge = 1, .max_inline = 16}};
    a.connect(a.address());
    const Mapping memory{2048 * kKiB};
    EXPECT_EQ(ibv_reg_mr(a.device.pd(), memory.bytes().data(), memory.bytes().size(), 0), nullptr);
    EXPECT_EQ(a.try_post(Send{a.buffer.sge(0, 64)}.inlined()), ENOMEM);
  });
  EXPECT_TRUE(
      says(log, "locked_memory is 1048576\n  note: the limit is that of the profile '/proc"));
  EXPECT_TRUE(
      says(log, "is 64; the limit is 16\n  note: .* max_inline_data that the queue was granted"));
}

TEST(RefusedCall, GidsOfTwoIpVersionsAreNamedWithTheIndexThatFits) {
  const std::string log = run_scene({}, [] {
    const Device device;
    ibv_ah_attr route = route_to(device.gid());
    route.grh.sgid_index = 0;
    EXPECT_EQ(ibv_create_ah(device.pd(), &route), nullptr);
  });
  EXPECT_TRUE(says(log, "sgid_index is 0, which is fe80.*Set sgid_index to 1, which is 127.0.0.1"));
}

TEST(RefusedCall, AnUnusedGidIndexIsToldFromOneBeyondTheTable) {
  const std::string log = run_scene({}, [] {
    const Device device;
    ibv_ah_attr route = route_to(device.gid());
    route.grh.sgid_index = 100;
    EXPECT_EQ(refusal(ibv_create_ah(device.pd(), &route)), ENODATA);
    route.grh.sgid_index = 200;
    EXPECT_EQ(refusal(ibv_create_ah(device.pd(), &route)), EINVAL);
  });
  EXPECT_TRUE(says(log, "sgid_index is 100; the port has no such GID, only those at indexes 0, 1"));
}

// ---- Keys ----

std::uint32_t cause_of_write(Endpoint& a, const ibv_sge& source, const Remote& target) {
  Endpoint b{a.device};
  connect(a, b);
  a.post(Write{source, target});
  const std::uint32_t cause = a.send_cq.any().vendor_err;
  a.move_to(IBV_QPS_RESET);
  return cause;
}

TEST(WrongKey, IsKnownAsDeregisteredHoweverLongAgo) {
  run_scene({}, [] {
    Endpoint a;
    const ibv_sge old = Region{a.device, a.buffer.bytes()}.sge(0, 8);
    for (int round = 0; round < 5000; ++round) Region{a.device, a.buffer.bytes(0, 8)}.deregister();
    EXPECT_EQ(cause_of_write(a, old, a.buffer.remote()), 0x1102U);
  });
}

TEST(WrongKey, OfAnotherDeviceIsNamedWithBothDevices) {
  const std::string log = run_with_profile("[[device]]\n[[device]]\n", [] {
    Endpoint a;
    const Owned<ibv_context> second = try_open(1);
    const auto domain = own(ibv_alloc_pd(second.get()));
    const auto region = own(ibv_reg_mr(domain.get(), a.buffer.bytes().data(), 64, kFullAccess));
    EXPECT_EQ(cause_of_write(a, a.buffer.sge(0, 8), {a.buffer.remote().address, region->rkey}),
              0x1107U);
  });
  EXPECT_TRUE(says(log, "a region on softhca1 in the same process, but the QP is on softhca0"));
}

TEST(WrongKey, IsShownAsTheProgramPostedItWhereTheTwoKeysDiffer) {
  const std::string log = run_scene({{"SOFTHCA_HOSTILE", "1"}}, [] {
    Endpoint a;
    const ibv_sge local = a.buffer.sge(0, 8);
    const Remote remote = a.buffer.remote();
    std::fprintf(stderr, "lkey %#x, rkey %#x\n", local.lkey, remote.key);
    EXPECT_EQ(cause_of_write(a, local, {remote.address, local.lkey}), 0x1108U);
    EXPECT_EQ(cause_of_write(a, {local.addr, 8, remote.key}, remote), 0x1108U);
    EXPECT_EQ(cause_of_write(a, a.buffer.sge(a.buffer.size() - 4, 8), remote), 0x1105U);
  });
  const std::string lkey = log.substr(5, 10);
  const std::string rkey = log.substr(22, 10);
  EXPECT_TRUE(says(log, "swapped-key: key " + lkey + " is the lkey of a region, where its rkey"));
  EXPECT_TRUE(says(log, "swapped-key: key " + rkey + " is the rkey of a region, where its lkey"));
  EXPECT_TRUE(says(log, "lkey " + lkey + "; [^\n]*\n  cause 0x1105[^\n]*outside key " + lkey));
}

TEST(Flush, PointsToTheEarlierErrorAndRepeatsNoneOfIt) {
  const std::string log = run_scene({}, [] {
    auto [a, b] = connected_pair();
    a.receive(a.buffer.sge(0, 8));
    a.run(Send{ibv_sge{8, 8, 0x1234}}, IBV_WC_LOC_PROT_ERR);
    a.receive_cq.next(IBV_WC_WR_FLUSH_ERR);
  });
  EXPECT_TRUE(says(log, "WR_FLUSH_ERR .status 5.\n  cause 0x1602 [^\n]*0x1101 unknown-key"));
  EXPECT_EQ(log.find("try:"), log.rfind("try:")) << log;
}

TEST(WrongKey, InTheOtherByteOrderIsSaidToBe) {
  const std::string log = run_scene({}, [] {
    Endpoint a;
    const Remote right = a.buffer.remote();
    cause_of_write(a, a.buffer.sge(0, 8), {right.address, __builtin_bswap32(right.key)});
  });
  EXPECT_TRUE(says(log, "unknown-key: .* but one has it in the other byte order"));
}

TEST(WrongKey, OfTheStrongFenceOfUcxComesWithItsCure) {
  const std::string log = run_scene({}, [] {
    auto [a, b] = connected_pair();
    a.run(Read{a.buffer.sge(0, 8), {0, 0xff}}, IBV_WC_REM_ACCESS_ERR);
  });
  EXPECT_TRUE(says(log, "found by the peer: [^\n]*key 0xff\n  try: Set UCX_FENCE_MODE=weak"));
}

// ---- Both ends ----

TEST(FailedRequest, NamesTheDeviceTheGidAndThePeer) {
  const std::string log = run_scene({}, [] {
    auto [a, b] = connected_pair();
    a.run(Write{a.buffer.sge(0, 8), {8, 0x1234}}, IBV_WC_REM_ACCESS_ERR);
  });
  EXPECT_TRUE(says(
      log, "status 10.\n  path: between softhca0 port 1, GID 1 .127.0.0.1 on lo. and 127.0.0.1\n"));
}

TEST(FailedRequest, ToARankThatHasLeftIsExplainedOnlyIfThisOneFails) {
  for (const int status : {0, 1}) {
    const std::string log = said_until_the_end([&] {
      setenv("PMIX_RANK", "0", 1);
      auto [a, b] = connected_pair({.timeout = 15, .retry_count = 1});
      a.run(Write{{}, {}});
      b.qp.reset();
      a.run(Write{{}, {}}, IBV_WC_RETRY_EXC_ERR);
      _exit(status);
    });
    EXPECT_EQ(static_cast<bool>(says(log, "RETRY_EXC_ERR")), status != 0) << log;
  }
}

TEST(DeadPeer, IsSaidToHaveAnsweredBefore) {
  const std::string said = run_scene({{"SOFTHCA_LINK", "local"}}, [] {
    Peer peer = Peer::forked([](const Mailbox& parent) {
      Endpoint b;
      b.connect(parent);
      parent.meet();
      _exit(0);
    });
    Endpoint a{{.timeout = 14, .retry_count = 1}};
    a.connect(peer);
    a.run(Write{a.buffer.sge(), a.peer.buffer});
    peer.meet();
    peer.wait();
    a.run(Write{a.buffer.sge(), a.peer.buffer}, IBV_WC_RETRY_EXC_ERR);
  });
  EXPECT_TRUE(says(said, "peer-process-gone: .*\n  try: The peer had answered before"));
}

// ---- Messages that are dropped ----

/// What is said of one message between two new endpoints, which `spoil` has changed.
std::string said_of_drop(ibv_qp_type type, const std::function<Work(Endpoint&, Endpoint&)>& spoil,
                         const Variables& variables = {}) {
  return run_scene(variables, [&] {
    auto [a, b] = connected_pair({.type = type});
    a.run(spoil(a, b));
    EXPECT_TRUE(eventually(has_spoken));
  });
}

TEST(DroppedMessage, WithTheWrongQKeyOrNoReceiveOrABadRkeyIsExplained) {
  const auto other_key = [](Endpoint& a, Endpoint&) { return a.peer.qkey = 7, Send{}; };
  EXPECT_TRUE(says(said_of_drop(IBV_QPT_UD, other_key),
                   "dropped\n.*0x1407 wrong-qkey: .* Q_Key 0x7, but the QP's is 0x12345678"));
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
    EXPECT_TRUE(
        says(said_of_drop(type, [](auto&, auto&) { return Send{}; }), "0x1408 no-receive-yet"));
  }
  const auto bad_key = [](Endpoint& a, Endpoint&) {
    return Write{a.buffer.sge(0, 8), {8, 0x1234}};
  };
  EXPECT_TRUE(says(said_of_drop(IBV_QPT_UC, bad_key), "dropped\n.*0x1101 unknown-key"));
}

TEST(DroppedMessage, ToAQpThatIsNotThereIsExplained) {
  const auto no_process = [](Endpoint& a, Endpoint&) { return a.peer.qp_number = 0x20, Send{}; };
  EXPECT_TRUE(
      says(said_of_drop(IBV_QPT_UD, no_process), "packets cannot arrive: .*peer-process-gone"));
  const auto no_qp = [](Endpoint&, Endpoint& b) { return b.qp.reset(), Send{}; };
  EXPECT_TRUE(says(said_of_drop(IBV_QPT_UD, no_qp, {{"SOFTHCA_LINK", "auto"}}),
                   "dropped\n.*peer-qp-absent"));
}

}  // namespace
}  // namespace softhca::test
