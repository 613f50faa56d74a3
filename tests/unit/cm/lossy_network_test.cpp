// Two programs connect, refuse, disconnect and destroy at random, over a network that loses,
// repeats and reorders. SOFTHCA_TEST_SEED=N replays one seed.
#include <cstdlib>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "fake_host.hpp"

namespace softhca::cm {
namespace {

struct Tally {
  int lost = 0;
  int repeated = 0;
  int reordered = 0;
  int agreed = 0;
  std::map<EventType, int> events;
};

class LossyWorld {
 public:
  LossyWorld(std::uint32_t seed, Tally& tally)
      : random_{seed}, tally_{tally}, hosts_{FakeHost{1, seed}, FakeHost{2, ~seed}} {
    for (FakeHost& host : hosts_) {
      Id& listener = host.create();
      EXPECT_TRUE(listener.addressing().bind({host.address, 7174}) && listener.listen(2));
    }
  }

  void run() {
    for (int step = 0; step < 60; ++step) {
      act_at_random(hosts_[random_() % 2]);
      advance(random_() % 4 == 0 ? 1ms * (random_() % 6000) : 1ms * (random_() % 20));
    }
    stormy_ = false;
    // After an MRA, a lost message is not sent again for 66 s.
    advance(80s);
    for (FakeHost& host : hosts_) expect_agreement(host);
    for (FakeHost& host : hosts_) host.manager.close(host.channel, now_);
    advance(10s);
    for (FakeHost& host : hosts_) expect_nothing_left(host);
  }

 private:
  FakeHost& other(const FakeHost& host) { return hosts_[&host == hosts_.data() ? 1 : 0]; }
  bool one_in(unsigned n) { return stormy_ && random_() % n == 0; }
  Parameters new_qp() { return {.qpn = Qpn{++last_qpn_}}; }

  static std::vector<Id*> connections_of(FakeHost& host) {
    std::vector<Id*> ids;
    for (const Handle handle : host.channel.ids) {
      const auto id = host.manager.find(host.channel, handle);
      if (id && (*id)->connection() != nullptr) ids.push_back(*id);
    }
    return ids;
  }

  void act_at_random(FakeHost& host) {
    const std::vector<Id*> ids = connections_of(host);
    if (ids.empty() || one_in(2)) {
      EXPECT_TRUE(host.route_to({other(host).address, 7174}, now_).connect(new_qp(), now_));
    } else if (Id& id = *ids[random_() % ids.size()]; one_in(2)) {
      EXPECT_TRUE(id.disconnect(now_));
    } else {
      destroy(host, id);
    }
  }

  void destroy(FakeHost& host, Id& id) {
    ended_.erase(&id);
    host.manager.destroy_id(id, now_);
  }

  void react(FakeHost& host, const Event& event) {
    ++tally_.events[event.type];
    Id& id = host.id(event.id);
    // The connection may have ended since the event was queued, so these calls may fail.
    if (event.type == EventType::kConnectRequest) {
      if (one_in(6) || !id.accept(1, new_qp(), now_)) destroy(host, id);
    } else if (event.type == EventType::kConnectResponse) {
      one_in(10) ? id.reject(wire::RejectReason::kConsumer, {}, now_) : id.confirm(now_);
    } else if (event.type != EventType::kEstablished && event.type != EventType::kTimeWaitExit) {
      EXPECT_TRUE(ended_.insert(&id).second) << "an id was told twice that it had ended";
      id.disconnect(now_);
    }
  }

  void transmit(const Packet& packet) {
    if (one_in(4)) return void(++tally_.lost);
    const int copies = one_in(5) ? 2 : 1;
    tally_.repeated += copies - 1;
    for (int i = 0; i < copies; ++i) {
      const Duration delay = 1ms * (one_in(5) ? random_() % 7000 : 1);
      const auto queued = in_flight_.emplace(now_ + delay, packet);
      tally_.reordered += std::next(queued) != in_flight_.end() ? 1 : 0;
    }
  }

  void serve(FakeHost& host) {
    host.manager.handle_timeout(now_);
    host.manager.settle(now_);
    while (!one_in(3) && !host.channel.events.empty()) {
      react(host, *host.manager.collect(host.channel));
    }
    while (const auto packet = host.manager.agent().poll_packet()) transmit(*packet);
  }

  void advance(Duration duration) {
    for (const Instant end = now_ + duration;;) {
      for (FakeHost& host : hosts_) serve(host);
      const Instant arrival = in_flight_.empty() ? kNever : in_flight_.begin()->first;
      now_ = std::min({arrival, hosts_[0].manager.deadline(), hosts_[1].manager.deadline(), end});
      if (now_ == end) return;
      if (now_ != arrival) continue;
      const Packet packet = in_flight_.extract(in_flight_.begin()).mapped();
      FakeHost& host = hosts_[packet.destination == hosts_[0].address ? 0 : 1];
      host.manager.agent().handle_packet(packet, now_);
      host.manager.settle(now_);
    }
  }

  void expect_agreement(FakeHost& host) {
    for (const Id* id : connections_of(host)) {
      const Connection& ours = *id->connection();
      if (ours.state() == State::kIdle) continue;
      SCOPED_TRACE(ours.history().to_string());
      ASSERT_EQ(name_of(ours.state()), "ESTABLISHED");
      const Connection* theirs = other(host).manager.agent().find(ours.remote_id());
      ASSERT_NE(theirs, nullptr);
      EXPECT_EQ(name_of(theirs->state()), "ESTABLISHED");
      EXPECT_EQ(theirs->remote_id(), ours.id());
      EXPECT_EQ(theirs->local_qpn(), ours.remote_qpn());
      ++tally_.agreed;
    }
  }

  static void expect_nothing_left(FakeHost& host) {
    EXPECT_EQ(host.manager.id_count(), 0U);
    EXPECT_EQ(host.manager.agent().size(), 0U);
    EXPECT_EQ(host.manager.deadline(), kNever);
    EXPECT_EQ(host.claims, 0);
    EXPECT_TRUE(host.channel.events.empty());
  }

  std::mt19937 random_;
  Tally& tally_;
  std::array<FakeHost, 2> hosts_;
  Instant now_{1h};
  bool stormy_ = true;
  std::uint32_t last_qpn_ = 0;
  std::multimap<Instant, Packet> in_flight_;
  std::set<const Id*> ended_;
};

TEST(LossyNetwork, BothSidesAlwaysEndUpAgreeingAndNothingLeaks) {
  Tally tally;
  if (const char* seed = std::getenv("SOFTHCA_TEST_SEED")) {
    return LossyWorld(std::stoul(seed), tally).run();
  }
  for (std::uint32_t seed = 1; seed <= 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE("replay with SOFTHCA_TEST_SEED=" + std::to_string(seed));
    LossyWorld{seed, tally}.run();
  }
  for (const int count :
       {tally.lost, tally.repeated, tally.reordered, tally.agreed,
        tally.events[EventType::kRejected], tally.events[EventType::kDisconnected]}) {
    EXPECT_GT(count, 100);
  }
}

}  // namespace
}  // namespace softhca::cm
