#include <gtest/gtest.h>

#include "core/faults/fault_plan.hpp"
#include "core/faults/rule_scope.hpp"

namespace softhca::adapter {
namespace {

const Gid kPeer = Gid::from_ipv4(0xc0000201);
const Gid kOtherPeer = Gid::from_ipv4(0xc0000202);
constexpr Instant kStart{1h};

Traffic packet(wire::Operation operation, Qpn from = Qpn{7}, const Gid& to = kPeer,
               wire::Syndrome syndrome = {}) {
  return Traffic::of_packet(
      to, {.opcode = {wire::Service::kRc, operation}, .syndrome = syndrome, .source_qp = from}, {});
}
const Traffic kSend = packet(wire::Operation::kSendOnly);

FaultPlan plan_of(std::initializer_list<const char*> rules, std::uint64_t seed = 1) {
  FaultPlan plan{Chooser{seed}};
  for (const char* text : rules) plan.add(parse_fault_rule(text).value(), kStart);
  return plan;
}

bool drops(FaultPlan& plan, const Traffic& traffic = kSend, Duration at = {}) {
  return plan.judge_packet(traffic, 100, kStart + at).is_dropped;
}

std::vector<int> dropped_of(int packets, FaultPlan plan) {
  std::vector<int> dropped;
  for (int i = 1; i <= packets; ++i) {
    if (drops(plan)) dropped.push_back(i);
  }
  return dropped;
}

TEST(FaultRule, TakesWordsInAnyOrderAndLetterCase) {
  const FaultRule rule = *parse_fault_rule("Peer=192.0.2.1, DROP=2.5%,qp=#2,after=2s,for=500ms");
  EXPECT_EQ(rule.action, FaultAction::kDrop);
  EXPECT_DOUBLE_EQ(rule.probability, 0.025);
  EXPECT_EQ(rule.peers, std::vector{kPeer});
  EXPECT_EQ(rule.qp->ordinal, 2U);
  EXPECT_EQ(rule.after, 2s);
  EXPECT_EQ(rule.length, 500ms);
}

TEST(FaultRule, TakesAStatusByNameOrNumber) {
  EXPECT_EQ(parse_fault_rule("command=rtr2rts,status=bad_qpee_state")->command_status->code, 0x10);
  EXPECT_EQ(parse_fault_rule("command=NOP,status=0x10")->command_status->error, EINVAL);
  for (const char* text :
       {"complete=12", "complete=retry_exc_err", "complete=IBV_WC_RETRY_EXC_ERR"}) {
    EXPECT_EQ(parse_fault_rule(text)->completion_status, IBV_WC_RETRY_EXC_ERR) << text;
  }
}

TEST(FaultRule, AnErrorNamesTheWordAndWhatWouldDo) {
  const std::pair<const char*, const char*> cases[] = {
      {"dorp=1%", "did you mean 'drop'"},
      {"drop=101%", "0% to 100%"},
      {"drop=nan", "0% to 100%"},
      {"drop=", "nothing follows"},
      {"drop=1%,drop=2%", "given twice"},
      {"drop=1%,delay=1ms", "one action"},
      {"", "no action"},
      {"nth=2", "no action"},
      {"delay=2", "such as 500ns"},
      {"rate=0gbit", "least rate"},
      {"drop,nth=0", "1 or more"},
      {"drop,qp=#0", "QP number"},
      {"drop,qp=0x1000000", "QP number"},
      {"drop,peer=192.0.2", "IPv4 or IPv6"},
      {"drop,host=a/b", "name of a host"},
      {"drop,nth=7-3", "range such as"},
      {"drop,nth=3.5", "range such as"},
      {"drop=1%,chance=2%", "chance already"},
      {"complete=12,5%", "chance=5%"},
      {"receive-error=RETRY_EXC_ERR", "LOC_PROT_ERR, LOC_LEN_ERR or a chance"},
      {"rnr,opcode=READ", "SEND or a WRITE_WITH_IMM"},
      {"bit-flip,opcode=ACK", "READ_RESPONSE"},
      {"host-down,device=softhca0", "use port-down"},
      {"gid-change,for=1s", "single event"},
      {"addr-error,qp=#1", "does not apply"},
      {"drop,opcode=SNED", "did you mean 'SEND'"},
      {"drop,timeout", "only with command"},
      {"command=NOP", "needs one of"},
      {"command=NOP,timeout,status=BAD_OP", "needs one of"},
      {"command=NOP,status=OK", "INTERNAL_ERR"},
      {"command=RTR2RST,timeout", "did you mean"},
      {"command=NOP,timeout,peer=192.0.2.1", "does not apply"},
      {"complete=SUCCESS", "error status"},
      {"complete=12,opcode=ACK", "can post"},
      {"fatal=1", "no value"},
      {"fatal,for=1s", "does not apply"},
      {"cm-reject,qp=#1", "does not apply"},
      {"port-down,port=0", "from 1 to 8"},
      {"port-down,port=9", "from 1 to 8"},
      {"fatal,port=1", "does not apply"},
      {"command=NOP,timeout,port=1", "does not apply"},
  };
  for (const auto& [text, wanted] : cases) {
    const auto rule = parse_fault_rule(text);
    ASSERT_FALSE(rule) << text;
    EXPECT_NE(rule.error().find(wanted), std::string::npos) << text << ": " << rule.error();
  }
}

TEST(FaultPlan, ASeedFixesWhichPacketsAreHit) {
  const std::vector<int> first = dropped_of(100'000, plan_of({"drop=1%"}, 5));
  EXPECT_NEAR(first.size(), 1000, 100);
  EXPECT_EQ(first, dropped_of(100'000, plan_of({"drop=1%", "duplicate=50%"}, 5)));
  EXPECT_NE(first, dropped_of(100'000, plan_of({"drop=1%"}, 6)));
}

TEST(FaultPlan, RulesChooseIndependently) {
  EXPECT_NEAR(dropped_of(10'000, plan_of({"drop=50%", "drop=50%"})).size(), 7500, 200);
  EXPECT_TRUE(dropped_of(10'000, plan_of({"drop=0%"})).empty());
}

TEST(FaultPlan, NthCountsOnlyWhatTheOtherMatchersAllow) {
  FaultPlan plan = plan_of({"drop,opcode=SEND,nth=2"});
  EXPECT_FALSE(drops(plan));
  EXPECT_FALSE(drops(plan, packet(wire::Operation::kWriteOnly)));
  EXPECT_TRUE(drops(plan));
  EXPECT_FALSE(drops(plan));
  EXPECT_EQ(plan.entries()[0].matched, 3U);
  EXPECT_EQ(plan.entries()[0].fired, 1U);
}

TEST(FaultPlan, ARangeAndAChanceApplyToRequests) {
  const auto failed_of = [](int requests, const char* rule) {
    FaultPlan plan = plan_of({rule});
    std::vector<int> failed;
    for (int i = 1; i <= requests; ++i) {
      if (plan.judge_request(kSend, kStart) != nullptr) failed.push_back(i);
    }
    return failed;
  };
  EXPECT_EQ(failed_of(9, "complete=12,nth=3-5"), (std::vector{3, 4, 5}));
  EXPECT_EQ(failed_of(9, "complete=12,nth=3..5"), (std::vector{3, 4, 5}));
  EXPECT_EQ(failed_of(9, "complete=12,nth=8-"), (std::vector{8, 9}));
  EXPECT_NEAR(failed_of(10'000, "complete=12,chance=5%").size(), 500, 80);
}

Traffic placed(std::uint32_t number, Qpn qp = Qpn{7}, std::uint64_t connection = 1) {
  Traffic traffic = packet(wire::Operation::kSendOnly, qp);
  traffic.place = Traffic::Place{connection, number & kMask24};
  return traffic;
}

/// How often the packet is lost before it gets through.
int losses_of(FaultPlan& plan, const Traffic& traffic) {
  int losses = 0;
  while (drops(plan, traffic)) ++losses;
  return losses;
}

TEST(FaultPlan, NeitherOtherTrafficNorAQpsNumberMovesAChoice) {
  FaultPlan quiet = plan_of({"drop=30%"});
  FaultPlan busy = plan_of({"drop=30%"});
  quiet.note_qp(1, Qpn{7});
  busy.note_qp(1, Qpn{0x99});
  busy.note_qp(2, Qpn{7});
  int sum = 0;
  for (std::uint32_t number = 1; number <= 1000; ++number) {
    const int losses = losses_of(quiet, placed(number));
    sum += losses;
    drops(busy, placed(number));
    drops(busy, packet(wire::Operation::kAcknowledge, Qpn{0x99}));
    EXPECT_EQ(losses_of(busy, placed(number, Qpn{0x99})), losses);
    EXPECT_FALSE(drops(busy, placed(number / 2 + 1, Qpn{0x99}))) << "it has got through before";
  }
  EXPECT_NEAR(sum, 1000 * 0.3 / 0.7, 80);
}

TEST(FaultPlan, APsnThatComesRoundOrStartsAgainIsANewPacket) {
  FaultPlan plan = plan_of({"drop=50%"});
  const auto losses_from = [&](std::uint32_t first, std::uint64_t connection) {
    int sum = 0;
    for (std::uint32_t i = 0; i < 200; ++i) {
      sum += losses_of(plan, placed(first + i, Qpn{7}, connection));
    }
    return sum;
  };
  for (const std::uint32_t first : {1U, 0x60'0000U, 0xc0'0000U, 1U}) {
    EXPECT_GT(losses_from(first, 1), 120) << first;
  }
  EXPECT_GT(losses_from(1, 2), 120);
}

TEST(FaultPlan, AfterAndForMakeAWindow) {
  FaultPlan plan = plan_of({"drop,after=2s,for=500ms"});
  EXPECT_FALSE(drops(plan, kSend, 1999ms));
  EXPECT_TRUE(drops(plan, kSend, 2s));
  EXPECT_TRUE(drops(plan, kSend, 2499ms));
  EXPECT_FALSE(drops(plan, kSend, 2500ms));
}

TEST(FaultPlan, MatchesThePeerAndTheQpByItsPlace) {
  FaultPlan plan = plan_of({"drop,qp=#2,peer=192.0.2.1"});
  EXPECT_FALSE(drops(plan));
  plan.note_qp(1, Qpn{6});
  plan.note_qp(2, Qpn{7});
  EXPECT_TRUE(drops(plan));
  EXPECT_FALSE(drops(plan, packet(wire::Operation::kSendOnly, Qpn{6})));
  EXPECT_FALSE(drops(plan, packet(wire::Operation::kSendOnly, Qpn{7}, kOtherPeer)));
}

TEST(FaultPlan, ANumberThatIsUsedAgainMatchesOnlyARuleThatGaveTheNumber) {
  for (const auto& [rule, still_matches] : {std::pair{"drop,qp=#2", false}, {"drop,qp=7", true}}) {
    FaultPlan plan = plan_of({rule});
    plan.note_qp(2, Qpn{7});
    plan.note_qp(2, Qpn{7});
    EXPECT_TRUE(drops(plan)) << rule;
    plan.note_qp(2050, Qpn{7});
    EXPECT_EQ(drops(plan), still_matches) << rule;
  }
}

TEST(FaultPlan, TellsAnAckFromANakAndASendFromAConnectionMessage) {
  const Traffic ack = packet(wire::Operation::kAcknowledge);
  const Traffic nak = packet(wire::Operation::kAcknowledge, Qpn{7}, kPeer,
                             wire::Syndrome::nak(wire::NakCode::kSequence));
  std::array<std::uint8_t, 256> mad{};
  mad[17] = 0x14;
  const Traffic rtu = Traffic::of_packet(
      kPeer,
      {.opcode = {wire::Service::kUd, wire::Operation::kSendOnly}, .dest_qp = kManagementQpn}, mad);
  const auto selected = [&](const char* name) {
    const OpcodeFilter filter = *parse_opcode_filter(name);
    return std::array{filter.matches(kSend), filter.matches(ack), filter.matches(nak),
                      filter.matches(rtu)};
  };
  EXPECT_EQ(selected("IBV_WR_SEND"), (std::array{true, false, false, false}));
  EXPECT_EQ(selected("UC_SEND_ONLY"), (std::array{false, false, false, false}));
  EXPECT_EQ(selected("ack"), (std::array{false, true, false, false}));
  EXPECT_EQ(selected("RC_ACKNOWLEDGE"), (std::array{false, true, true, false}));
  EXPECT_EQ(selected("CM"), (std::array{false, false, false, true}));
  EXPECT_EQ(selected("RTU"), selected("CM"));
}

TEST(FaultPlan, ARateQueuesPacketsBehindEachOther) {
  FaultPlan plan = plan_of({"rate=8mbit"});
  EXPECT_EQ(plan.judge_packet(kSend, 1000, kStart).queueing, 1ms);
  EXPECT_EQ(plan.judge_packet(kSend, 1000, kStart).queueing, 2ms);
  EXPECT_EQ(plan.judge_packet(kSend, 1000, kStart + 1s).queueing, 1ms);
}

TEST(FaultPlan, EveryRuleCountsEveryCommand) {
  FaultPlan plan = plan_of({"command=NOP,timeout,nth=1", "command=NOP,status=BAD_OP,nth=2"});
  EXPECT_EQ(plan.judge_command("QUERY_FW", {}, kStart), nullptr);
  EXPECT_EQ(plan.judge_command("NOP", {}, kStart), &plan.entries()[0].rule);
  EXPECT_EQ(plan.judge_command("NOP", {}, kStart), &plan.entries()[1].rule);
  EXPECT_EQ(plan.judge_command("NOP", {}, kStart), nullptr);
}

TEST(FaultPlan, APortGoesDownOnceAndComesBack) {
  FaultPlan plan = plan_of({"port-down,after=1s,for=2s"});
  int firings = 0;
  const auto is_down_at = [&](Duration time) {
    plan.fire_due(kStart + time, [&](const FaultRule&) { return ++firings != 0; });
    return plan.is_in_force(FaultAction::kPortDown, kStart + time);
  };
  EXPECT_FALSE(is_down_at(999ms));
  EXPECT_EQ(plan.deadline(kStart), kStart + 1s);
  EXPECT_TRUE(is_down_at(1s));
  EXPECT_EQ(plan.deadline(kStart + 1s), kStart + 3s);
  EXPECT_FALSE(is_down_at(3s));
  EXPECT_EQ(plan.deadline(kStart + 3s), kNever);
  EXPECT_EQ(firings, 1);
}

TEST(FaultPlan, APortMatcherLeavesTheOtherPortsAlone) {
  FaultPlan plan = plan_of({"port-down,port=2", "drop,port=3"});
  plan.fire_due(kStart, [](const FaultRule&) { return true; });
  EXPECT_EQ(plan.ports_down(kStart), PortSet::of(2));

  Traffic on_third = kSend;
  on_third.port = 3;
  EXPECT_TRUE(drops(plan, on_third));
  EXPECT_FALSE(drops(plan));
}

TEST(FaultPlan, WithNthAnEventWaitsForThatRequest) {
  FaultPlan plan = plan_of({"fatal,nth=2"});
  EXPECT_EQ(plan.deadline(kStart), kNever);
  EXPECT_EQ(plan.judge_request(kSend, kStart), nullptr);
  EXPECT_NE(plan.judge_request(kSend, kStart), nullptr);
  EXPECT_EQ(plan.judge_request(kSend, kStart), nullptr);
}

TEST(FaultPlan, WithAnyChanceAnEventWaitsForARequest) {
  FaultPlan plan = plan_of({"fatal,chance=100%"});
  EXPECT_EQ(plan.deadline(kStart), kNever);
  EXPECT_NE(plan.judge_request(kSend, kStart), nullptr);
}

TEST(FaultPlan, OneRequestSetsOffEveryRuleThatItMatches) {
  FaultPlan plan = plan_of({"port-down,nth=1", "gid-change,nth=1", "complete=12,nth=1"});
  EXPECT_EQ(plan.judge_request(kSend, kStart), &plan.entries()[2].rule);
  std::vector<FaultAction> due;
  plan.fire_due(kStart, [&](const FaultRule& rule) { return due.push_back(rule.action), true; });
  EXPECT_EQ(due, (std::vector{FaultAction::kPortDown, FaultAction::kGidChange}));
  EXPECT_EQ(plan.deadline(kStart), kNever);
}

FaultRule shared_rule(const char* text) {
  FaultRule rule = parse_fault_rule(text).value();
  rule.counts = std::make_shared<RuleCounts>();
  rule.is_shared = true;
  return rule;
}

TEST(FaultPlan, ASharedOutageBeginsOnceAndEndsAtOneTimeForThoseThatStartLater) {
  const FaultRule rule = shared_rule("port-down,nth=1,for=5s");
  FaultPlan leader = plan_of({});
  FaultPlan follower = plan_of({});
  leader.add(rule, kStart);
  follower.add(rule, kStart);
  EXPECT_EQ(follower.deadline(kStart), kNever);
  leader.judge_request(kSend, kStart + 1s);
  follower.fire_due(kStart + 1s, [](const FaultRule& due) { return due.is_follower; });
  EXPECT_EQ(follower.ports_down(kStart + 1s), PortSet::all());

  FaultPlan during = plan_of({});
  during.add_late(rule, kStart, kStart + 4s);
  EXPECT_EQ(during.ports_down(kStart + 4s), PortSet::all());
  EXPECT_EQ(during.deadline(kStart + 4s), kStart + 6s);
  FaultPlan afterwards = plan_of({});
  afterwards.add_late(rule, kStart, kStart + 6s);
  EXPECT_TRUE(afterwards.entries().empty());
  EXPECT_EQ(rule.counts->fired.load(), 1U);
}

const HostNames kThreeHosts{
    "127.0.0.1 localhost\n"
    "192.168.0.1 host0\n10.0.0.1 host0-rail0\n10.1.0.1\thost0-rail1\n"
    "192.168.0.2 host1\n10.0.0.2 host1-rail0\n10.1.0.2 host1-rail1 # the second\n"
    "192.168.0.3 host2\n10.0.0.3 host2-rail0\n10.1.0.3 host2-rail1\n"};

/// What the rule does on a host: the addresses that it cuts off, or "down".
std::string effect_on(const char* host, const char* text, const char* program = "server") {
  const auto rule = rule_at({host, program, DeviceProfile{}, kThreeHosts}, shared_rule(text));
  if (!rule) return "";
  if (rule->takes_ports_down()) return "down";
  std::string addresses;
  for (const Gid& peer : rule->peers) {
    if (peer.ipv4() >> 24 == 10) addresses += (addresses.empty() ? "" : " ") + peer.to_string();
  }
  return addresses;
}

TEST(RuleScope, APartitionHasTwoSidesAndSparesTheOtherHosts) {
  const char* const rule = "partition,host=host0,peer=HOST1";
  EXPECT_EQ(effect_on("host0", rule), "10.0.0.2 10.1.0.2");
  EXPECT_EQ(effect_on("host1", rule), "10.0.0.1 10.1.0.1");
  EXPECT_EQ(effect_on("host2", rule), "");
  EXPECT_EQ(effect_on("host0", "partition,host=host0,peer=host1-rail1"), "10.1.0.2");
  EXPECT_EQ(effect_on("host1", "partition,host=host0,peer=host1-rail1"), "10.1.0.1");
  EXPECT_EQ(effect_on("host1", "partition,host=host1"), "10.0.0.1 10.1.0.1 10.0.0.3 10.1.0.3");
  EXPECT_EQ(effect_on("host2", "partition,host=host1"), "10.0.0.2 10.1.0.2");
}

TEST(RuleScope, APartitionTakesAnAddressWhetherOrNotItHasAName) {
  EXPECT_EQ(effect_on("host0", "partition,host=host0,peer=10.0.0.99"), "10.0.0.99");
  EXPECT_EQ(effect_on("host1", "partition,host=host0,peer=10.0.0.99"), "");
  EXPECT_EQ(effect_on("host0", "partition,peer=10.1.0.2"), "10.1.0.2");
  EXPECT_EQ(effect_on("host1", "partition,peer=10.1.0.2"), "");
}

TEST(RuleScope, AHostThatIsDownIsCutOffFromAllAndAProgramIsOneOfSeveral) {
  EXPECT_EQ(effect_on("host1", "host-down,host=host1,program=client,nth=5"), "down");
  EXPECT_EQ(effect_on("host0", "host-down,host=host1"), "10.0.0.2 10.1.0.2");
  EXPECT_EQ(effect_on("host0", "port-down,host=host1"), "");
  EXPECT_EQ(effect_on("host0", "port-down,program=./client"), "");
  EXPECT_EQ(effect_on("host0", "port-down,program=./client", "client"), "down");
}

TEST(RuleScope, ANameMustBeThatOfAHost) {
  const auto error_of = [](const char* text, const HostNames& names = kThreeHosts) {
    const auto checked = check_names(parse_fault_rule(text).value(), names);
    return checked ? "" : checked.error();
  };
  EXPECT_EQ(error_of("drop,host=host2,peer=host0-rail1"), "");
  EXPECT_EQ(error_of("drop,host=host3"),
            "host: 'host3' is not in the cluster, whose hosts are host0 to host2");
  EXPECT_EQ(error_of("drop,peer=host0-rail2"),
            "peer: 'host0-rail2' names a rail that host0 is not on");
  EXPECT_TRUE(error_of("drop,peer=host3-rail0").starts_with("peer: 'host3-rail0' is not in"));
  EXPECT_TRUE(error_of("drop,peer=host0", {}).ends_with("only a cluster has host names"));
  const HostNames uneven{"10.0.0.1 host0\n10.0.0.2 host1", "host0 a\nhost0 b\nhost1 a"};
  EXPECT_EQ(error_of("port-down,device=b", uneven), "");
  EXPECT_TRUE(
      error_of("port-down,device=b,host=host1", uneven).starts_with("device: 'b' is not a"));
  EXPECT_TRUE(error_of("host-down").starts_with("host-down needs host="));
  EXPECT_TRUE(error_of("partition,host=host1,peer=host1").starts_with("a partition needs two"));
  EXPECT_TRUE(error_of("partition,host=host1,peer=10.0.0.2").starts_with("a partition needs two"));
  EXPECT_EQ(error_of("partition,host=host1"), "");
}

}  // namespace
}  // namespace softhca::adapter
