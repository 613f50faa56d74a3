// Random traffic in both directions, on several queue pairs, through every kind of link.
// SOFTHCA_TEST_SEEDS=FIRST-LAST replays a failure, or searches further than the default.
#include <cstdio>
#include <cstdlib>
#include <list>

#include "unit/transport/workload.hpp"

namespace softhca::transport::testing {
namespace {

constexpr std::uint32_t kRequestsPerStream = 120;

void for_each_seed(const std::function<void(std::uint64_t)>& test) {
  std::uint64_t first = 1;
  std::uint64_t last = 25;
  if (const char* range = std::getenv("SOFTHCA_TEST_SEEDS")) {
    char* end = nullptr;
    first = std::strtoull(range, &end, 10);
    last = *end == '-' ? std::strtoull(end + 1, nullptr, 10) : first;
  }
  for (std::uint64_t seed = first; seed <= last && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("replay with SOFTHCA_TEST_SEEDS=" + std::to_string(seed));
    test(seed);
  }
}

/// The seed also picks the MTU, the window, the read depth, where the PSNs wrap, the algorithm and
/// whether losses are repaired selectively.
Testbed::Config varied_config(std::uint64_t seed) {
  sim::Random random{seed};
  Testbed::Config config{.seed = seed, .memory = 8};
  config.host.limits.window_bytes = 8192 << random.below(8);
  config.endpoint.mtu = static_cast<ibv_mtu>(IBV_MTU_256 + random.below(5));
  config.endpoint.first_psn = Psn{0} - random.below(300);
  config.endpoint.read_depth = 1 << random.below(5);
  config.endpoint.rnr_timer = 1 + random.below(8);
  config.endpoint.algorithm = kImplementedAlgorithms[random.below(kImplementedAlgorithms.size())];
  config.host.congestion.selective_repair = random.chance(0.7);
  return config;
}

class Traffic {
 public:
  explicit Traffic(const Testbed::Config& config) : net{config} {
    net.a.tap.records = net.b.tap.records = false;
    for (auto pairs = 1 + config.seed % 3; pairs > 0; --pairs) {
      Endpoint& near = endpoints_.emplace_back(net.a.host, config.endpoint);
      Endpoint& far = endpoints_.emplace_back(net.b.host, config.endpoint);
      EXPECT_TRUE(near.connect(far) && far.connect(near));
      streams_.emplace_back(net, near, far, kRequestsPerStream);
      streams_.emplace_back(net, far, near, kRequestsPerStream);
    }
  }

  /// Returns the statuses with which streams failed.
  std::vector<ibv_wc_status> run() {
    while (!std::ranges::all_of(streams_, &Workload::is_finished)) {
      for (Workload& stream : streams_) stream.step();
      // Skips over silences, in steps short enough for the programs to get their turn.
      if (!net.scheduler.step(net.scheduler.now() + 5ms)) net.scheduler.run_for(5ms);
      net.scheduler.run_for(net.random.up_to(20us));
      if (net.elapsed() > 300s) ADD_FAILURE() << "the traffic is stuck";
      if (::testing::Test::HasFailure()) return {};
    }
    net.settle();
    std::vector<ibv_wc_status> failures;
    for (Workload& stream : streams_) {
      stream.check_outcome();
      if (stream.failure()) failures.push_back(*stream.failure());
    }
    return failures;
  }

  std::uint64_t total(Counter counter) { return net.a.counter(counter) + net.b.counter(counter); }

  /// The only excuse for a failure is that every retry was spent.
  void expect_only_exhausted_retries() {
    for (const sim::Host* host : {&net.a.host, &net.b.host}) {
      for (const Failure& failure : host->failures()) {
        if (failure.status == IBV_WC_WR_FLUSH_ERR) continue;
        if (failure.cause.as<cause::ReceiverStalled>()) continue;
        EXPECT_EQ(failure.status, IBV_WC_RETRY_EXC_ERR) << "cause " << failure.cause.number();
        if (const auto silence = failure.cause.as<cause::NoAnswer>()) {
          EXPECT_EQ(silence->attempts, net.config.endpoint.retry_count + 1U);
        }
      }
    }
  }

  Testbed net;

 private:
  std::list<Endpoint> endpoints_;
  std::list<Workload> streams_;
};

TEST(Stress, WithNoLossNothingTimesOutHoweverSlowlyItIsPaced) {
  for_each_seed([](std::uint64_t seed) {
    Testbed::Config config = varied_config(seed);
    config.faults.mark = seed % 2 == 0 ? 0.3 : 0;
    Traffic traffic{config};
    EXPECT_TRUE(traffic.run().empty());
    EXPECT_EQ(traffic.total(Counter::kAckTimeouts), 0U);
    EXPECT_EQ(traffic.total(Counter::kImpliedSequenceNaks), 0U);
  });
}

TEST(Stress, ALosslessLinkThatCarriesRunsAndIsOftenFullDeliversEverything) {
  for_each_seed([](std::uint64_t seed) {
    Testbed::Config config = varied_config(seed);
    config.host.limits = {.run_bytes = 8192};
    Traffic traffic{config};
    Testbed& net = traffic.net;
    net.a.tap.is_full = net.b.tap.is_full = [&] { return net.random.chance(0.3); };
    EXPECT_TRUE(traffic.run().empty());
    EXPECT_EQ(traffic.total(Counter::kAckTimeouts), 0U);
    EXPECT_GT(traffic.total(Counter::kRnrNaksReceived), 0U);
  });
}

TEST(Stress, EachRequestCompletesOnceInOrderThroughLossReorderingAndDuplication) {
  std::size_t runs = 0;
  std::size_t runs_with_failures = 0;
  for_each_seed([&](std::uint64_t seed) {
    Testbed::Config config = varied_config(seed);
    config.faults = {
        .drop = 0.15, .reorder = 0.15, .duplicate = 0.15, .mark = seed % 2 == 0 ? 0.02 : 0};
    Traffic traffic{config};
    Testbed& net = traffic.net;
    net.a.tap.is_full = [&] { return net.random.chance(0.05); };
    ++runs;
    runs_with_failures += traffic.run().empty() ? 0 : 1;
    traffic.expect_only_exhausted_retries();
    const sim::FaultyWire::Tally& tally = net.a.wire.tally();
    EXPECT_GT(std::min({tally.dropped, tally.reordered, tally.duplicated}), 0U);
    EXPECT_GT(traffic.total(Counter::kDuplicateRequests), 0U);
  });
  // Eight attempts in a row seldom fail at this rate of loss.
  EXPECT_LE(runs_with_failures, runs / 5 + 1);
}

TEST(Stress, WithFewRetriesAQueuePairFailsCleanly) {
  std::size_t failures = 0;
  for_each_seed([&](std::uint64_t seed) {
    Testbed::Config config = varied_config(seed);
    config.faults = {.drop = 0.4, .reorder = 0.15, .duplicate = 0.15, .lateness = 30ms};
    config.endpoint.retry_count = seed % 3;
    Traffic traffic{config};
    failures += traffic.run().size();
    traffic.expect_only_exhausted_retries();
  });
  EXPECT_GT(failures, 0U);
}

}  // namespace
}  // namespace softhca::transport::testing
