// The edges of --check that are too small for a program in examples/bugs.
#include "scene.hpp"

namespace softhca::test {
namespace {

/// A process with findings would end with 66, so the child leaves at once.
std::string findings_of(const std::function<void()>& body) {
  return run_scene({{"SOFTHCA_CHECK", "1"}}, [&] {
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  });
}

std::string findings_of_a_change(bool is_after_the_answer) {
  return findings_of([&] {
    auto [a, b] = connected_pair();
    a.receive(a.buffer.sge(64, 8));
    b.receive(b.buffer.sge(64, 8));
    a.post(Send{a.buffer.sge(0, 8)}.unsignaled());
    b.receive_cq.next();
    if (!is_after_the_answer) ++a.buffer.bytes()[0];
    b.run(Send{});
    a.receive_cq.next();
    if (is_after_the_answer) ++a.buffer.bytes()[0];
    a.run(Write{{}, b.buffer.remote()});
  });
}

TEST(Checker, AnUnsignaledBufferMayChangeOnceThePeerHasAnswered) {
  EXPECT_EQ(findings_of_a_change(true), "");
  EXPECT_TRUE(says(findings_of_a_change(false), "send-buffer-changed: .* the unsignaled SEND"));
}

TEST(Checker, AFencedRequestMaySendWhatAReadBrings) {
  EXPECT_EQ("", findings_of([] {
              auto [a, b] = connected_pair();
              ++b.buffer.bytes()[0];
              // Until then the read cannot begin.
              a.post(Send{}.unsignaled());
              a.post(Read{a.buffer.sge(0, 8), b.buffer.remote()}.unsignaled());
              a.post(Write{a.buffer.sge(0, 8), b.buffer.remote(64)}.fenced());
              b.receive(b.buffer.sge(128, 8));
              a.send_cq.next();
              EXPECT_EQ(b.buffer.bytes()[64], b.buffer.bytes()[0]);
            }));
}

TEST(Checker, AReceiveWithAnUnknownKeyIsNamed) {
  const std::string log = findings_of([] {
    auto [a, b] = connected_pair();
    ibv_sge buffer = b.buffer.sge(0, 8);
    buffer.lkey = 0;
    b.receive(buffer);
    a.post(Send{a.buffer.sge(0, 8)});
    b.receive_cq.any();
  });
  EXPECT_TRUE(says(log, "unknown-key: the receive"));
}

TEST(Checker, AnObjectDiesWithItsContext) {
  const std::string log = findings_of([] {
    auto context = try_open();
    ibv_cq* cq = ibv_create_cq(context.get(), 1, nullptr, nullptr, 0);
    context.reset();
    EXPECT_NE(ibv_req_notify_cq(cq, 0), 0);
  });
  EXPECT_TRUE(says(log, "destroyed-object: the CQ .* after its context was closed"));
}

}  // namespace
}  // namespace softhca::test
