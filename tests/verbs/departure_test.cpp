// An adapter acknowledges by itself, so what a program has seen stays delivered however it ends.

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

enum class Departure { kReturn, kExit, kImmediateExit, kExec, kAbort, kKill, kThreadKill };

struct DepartureCase {
  const char* name;
  Departure departure;
  int status;
};

/// Enough for a device to learn that the two take turns.
constexpr std::uint64_t kTurnsBeforeDeparture = 20;
constexpr int kDepartures = 4;

void depart(Departure departure) {
  switch (departure) {
    case Departure::kReturn: return;
    case Departure::kExit: std::exit(0);
    case Departure::kImmediateExit: _exit(0);
    case Departure::kExec: execl("/bin/true", "true", nullptr); break;
    case Departure::kAbort: std::abort();
    case Departure::kKill: std::raise(SIGKILL); break;
    case Departure::kThreadKill: pthread_kill(pthread_self(), SIGKILL); break;
  }
  fail("the process is still there");
}

Departure learn_departure(const Mailbox& parent) {
  const rlimit no_core{};
  must(setrlimit(RLIMIT_CORE, &no_core));
  return parent.receive<Departure>();
}

void spin_until_received(const Endpoint& end) {
  while (!end.receive_cq.poll()) {
  }
}

void spin_until_written(const Endpoint& end, std::uint64_t turn) {
  while (std::atomic_ref{end.buffer.word()}.load() != turn) {
  }
}

Work write_of(const Endpoint& end, std::uint64_t turn) {
  end.buffer.word(8) = turn;
  return Write{end.buffer.sge(8, 8), end.peer.buffer};
}

struct DepartingReceiver : testing::TestWithParam<DepartureCase> {};

INSTANTIATE_TEST_SUITE_P(
    , DepartingReceiver,
    testing::Values(DepartureCase{"Return", Departure::kReturn, 0},
                    DepartureCase{"Exit", Departure::kExit, 0},
                    DepartureCase{"ImmediateExit", Departure::kImmediateExit, 0},
                    DepartureCase{"Exec", Departure::kExec, 0},
                    DepartureCase{"Abort", Departure::kAbort, -SIGABRT},
                    DepartureCase{"Kill", Departure::kKill, -SIGKILL},
                    DepartureCase{"ThreadKill", Departure::kThreadKill, -SIGKILL}),
    [](const auto& instance) { return instance.param.name; });

TEST_P(DepartingReceiver, HasAcknowledgedASendWhoseCompletionItHasSeen) {
  for (int round = 0; round < kDepartures; ++round) {
    Peer peer{[](const Mailbox& parent) {
      const Departure departure = learn_departure(parent);
      Endpoint b;
      b.connect(parent);
      for (std::uint64_t turn = 0; turn <= kTurnsBeforeDeparture; ++turn) b.receive(b.buffer.sge());
      parent.meet();
      for (std::uint64_t turn = 0; turn < kTurnsBeforeDeparture; ++turn) {
        spin_until_received(b);
        b.run(Send{b.buffer.sge(0, 8)});
      }
      spin_until_received(b);
      depart(departure);
    }};
    peer.send(GetParam().departure);
    Endpoint a;
    a.connect(peer);
    for (std::uint64_t turn = 0; turn < kTurnsBeforeDeparture; ++turn) a.receive(a.buffer.sge());
    peer.meet();
    for (std::uint64_t turn = 0; turn < kTurnsBeforeDeparture; ++turn) {
      a.run(Send{a.buffer.sge(0, 8)});
      a.receive_cq.next();
    }
    a.post(Send{a.buffer.sge(0, 8)});
    EXPECT_EQ(peer.wait(), GetParam().status);
    a.send_cq.next();
  }
}

TEST_P(DepartingReceiver, HasAcknowledgedAWriteThatItHasSeenInMemory) {
  for (int round = 0; round < kDepartures; ++round) {
    Peer peer{[](const Mailbox& parent) {
      const Departure departure = learn_departure(parent);
      Endpoint b;
      b.connect(parent);
      for (std::uint64_t turn = 1; turn < kTurnsBeforeDeparture; ++turn) {
        spin_until_written(b, turn);
        b.run(write_of(b, turn));
      }
      spin_until_written(b, kTurnsBeforeDeparture);
      depart(departure);
    }};
    peer.send(GetParam().departure);
    Endpoint a;
    a.connect(peer);
    for (std::uint64_t turn = 1; turn < kTurnsBeforeDeparture; ++turn) {
      a.run(write_of(a, turn));
      spin_until_written(a, turn);
    }
    a.post(write_of(a, kTurnsBeforeDeparture));
    EXPECT_EQ(peer.wait(), GetParam().status);
    a.send_cq.next();
  }
}

TEST(DepartingSender, ADatagramWhoseCompletionItHasSeenStillArrives) {
  Peer peer{[](const Mailbox& parent) {
    Endpoint a{{.type = IBV_QPT_UD}};
    a.connect(parent);
    parent.meet();
    a.run(Send{a.buffer.sge(0, 8)});
    _exit(0);
  }};
  Endpoint b{{.type = IBV_QPT_UD}};
  b.connect(peer);
  b.receive(b.buffer.sge());
  peer.meet();
  EXPECT_EQ(peer.wait(), 0);
  EXPECT_EQ(b.receive_cq.next().byte_len, kGrhSize + 8);
}

}  // namespace
}  // namespace softhca::test
