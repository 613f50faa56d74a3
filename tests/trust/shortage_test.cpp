// Running out of descriptors, of memory and of processor time.
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <set>
#include <sstream>

#include "fixture/endpoint.hpp"

namespace softhca::test {
namespace {

/// Takes every descriptor that is left.
class DescriptorHoard {
 public:
  DescriptorHoard() {
    constexpr rlimit kLimit{200, 200};
    must(setrlimit(RLIMIT_NOFILE, &kLimit));
    for (int number = 0; (number = dup(STDERR_FILENO)) >= 0;) taken_.emplace_back(number);
  }

  void release_one() {
    if (taken_.empty()) fail("no number of descriptors is enough");
    taken_.pop_back();
  }

  /// Returns how often `attempt` failed. It returns an errno, which must be EMFILE.
  int release_until_success(const std::function<int()>& attempt) {
    for (int failures = 0;; ++failures, release_one()) {
      const int error = attempt();
      if (error == 0) return failures;
      EXPECT_EQ(error, EMFILE);
    }
  }

 private:
  std::list<Descriptor> taken_;
};

int try_to_reach_rtr(const Endpoint& endpoint) {
  return endpoint.try_modify(endpoint.attributes(IBV_QPS_RTR),
                             IBV_QP_STATE | required_attributes(IBV_QPT_RC, IBV_QPS_RTR));
}

/// A sanitizer needs descriptors and memory of its own.
class Shortage : public testing::Test {
  void SetUp() override {
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP();
#endif
  }

 protected:
  CapturedStderr notices_;
};

TEST_F(Shortage, OfDescriptorsGivesEmfileAtEachStepAndTheStepCanBeRepeated) {
  const Peer program{[](const Mailbox& parent) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    const auto open = [&] { return refusal(ibv_open_device(devices[0])); };
    EXPECT_GT(DescriptorHoard{}.release_until_success(open), 0);
    const Device device;
    const auto make_channel = [&] { return refusal(ibv_create_comp_channel(device.context())); };
    EXPECT_GT(DescriptorHoard{}.release_until_success(make_channel), 0);

    const Cq cq{device, 1};
    ibv_qp_init_attr wanted{.send_cq = cq.get(), .recv_cq = cq.get(), .qp_type = IBV_QPT_RC};
    const auto make_qp = [&] { return refusal(ibv_create_qp(device.pd(), &wanted)); };
    EXPECT_GT(DescriptorHoard{}.release_until_success(make_qp), 0);

    Endpoint a{device};
    a.connect(parent.receive<Address>(), IBV_QPS_INIT);
    EXPECT_GT(DescriptorHoard{}.release_until_success([&] { return try_to_reach_rtr(a); }), 0);
    a.move_to(IBV_QPS_RTS);
    parent.send(a.address());
    parent.meet();
    a.run(Write{a.buffer.sge(), a.peer.buffer});
    parent.meet();
  }};
  Endpoint b;
  program.send(b.address());
  b.connect(program.receive<Address>());
  program.meet();
  program.meet();
}

bool has_control_socket() {
  std::set<std::string> own;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    std::error_code closed;
    own.insert(std::filesystem::read_symlink(entry, closed));
  }
  std::ifstream table{"/proc/net/unix"};
  for (std::string line; std::getline(table, line);) {
    // The last two columns are the inode and the name.
    std::istringstream columns{line};
    std::array<std::string, 8> column;
    for (std::string& value : column) columns >> value;
    const bool is_own = own.contains("socket:[" + column[6] + "]");
    if (is_own && column[7].find("/control-1/") != std::string::npos) return true;
  }
  return false;
}

TEST_F(Shortage, OfDescriptorsAtOpeningDelaysTheControlSocketOnlyUntilTheFirstQp) {
  const Peer program{[](const Mailbox&) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_context* context = nullptr;
    DescriptorHoard{}.release_until_success([&] {
      context = ibv_open_device(devices[0]);
      return context != nullptr ? 0 : errno;
    });
    EXPECT_FALSE(has_control_socket());

    ibv_cq* cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);
    ibv_qp_init_attr wanted{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
    EXPECT_NE(ibv_create_qp(ibv_alloc_pd(context), &wanted), nullptr);
    EXPECT_TRUE(has_control_socket());
  }};
}

/// `is_known` says whether the two have spoken before, so that only the ring is new.
void expect_a_full_target_not_to_hang_its_peer(bool is_known) {
  // Over UDP this opens the port, of which a full target could give us no share.
  const Pair earlier = connected_pair();
  const Peer target{[](const Mailbox& parent) {
    Endpoint first;
    Endpoint second{first.device};
    Endpoint third{first.device};
    if (parent.receive<bool>()) first.connect(parent);
    parent.send(second.address());
    second.connect(parent.receive<Address>());
    {
      const DescriptorHoard hoard;
      parent.meet();
      parent.meet();
    }
    third.connect(parent);
    parent.wait_for_hangup();
  }};
  target.send(is_known);
  Endpoint first;
  if (is_known) {
    first.connect(target);
    first.run(Write{first.buffer.sge(), first.peer.buffer});
  }
  Endpoint second{{.timeout = 14, .retry_count = 2}};
  target.send(second.address());
  const auto address = target.receive<Address>();
  target.meet();
  second.connect(address);
  // It succeeds over UDP, which needs nothing new.
  second.post(Write{second.buffer.sge(), second.peer.buffer});
  const ibv_wc_status status = second.send_cq.any().status;
  EXPECT_TRUE(status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_SUCCESS) << status;
  target.meet();

  Endpoint third;
  third.connect(target);
  third.run(Write{third.buffer.sge(), third.peer.buffer});
}

TEST_F(Shortage, OfADescriptorForANewPeerFailsItsRequest) {
  expect_a_full_target_not_to_hang_its_peer(false);
}

TEST_F(Shortage, OfADescriptorForANewRingFailsItsRequest) {
  expect_a_full_target_not_to_hang_its_peer(true);
}

/// Takes all the memory that the heap has or can get.
class MemoryHoard {
 public:
  MemoryHoard() {
    must(getrlimit(RLIMIT_DATA, &original_));
    const rlimit none{1, original_.rlim_max};
    must(setrlimit(RLIMIT_DATA, &none));
    for (std::size_t size = 4 * kKiB; size >= sizeof(Block); size -= sizeof(Block)) {
      while (void* block = std::malloc(size)) last_ = new (block) Block{last_};
    }
  }
  MemoryHoard(const MemoryHoard&) = delete;
  MemoryHoard& operator=(const MemoryHoard&) = delete;
  ~MemoryHoard() {
    setrlimit(RLIMIT_DATA, &original_);
    while (last_ != nullptr) std::free(std::exchange(last_, last_->earlier));
  }

 private:
  struct Block {
    Block* earlier;
  };

  rlimit original_{};
  Block* last_ = nullptr;
};

TEST_F(Shortage, OfMemoryGivesEnomemWhileTrafficAndItsErrorsGoOn) {
  const Peer program{[](const Mailbox&) {
    auto [a, b] = connected_pair();
    auto [from, to] = connected_pair({.type = IBV_QPT_UD});
    to.receive(to.buffer.sge());
    const Work datagram =
        Send{from.buffer.sge(0, 8)}.to(from.peer_ah.get(), from.peer.qp_number, kQkey);
    const Work good = Write{a.buffer.sge(), a.peer.buffer};
    const Work bad = Write{a.buffer.sge(), a.peer.buffer + 1};
    ibv_qp_init_attr wanted{
        .send_cq = a.send_cq.get(), .recv_cq = a.send_cq.get(), .qp_type = IBV_QPT_RC};
    const auto run = [](const Endpoint& endpoint, const Work& work) {
      ibv_wc done{.status = IBV_WC_GENERAL_ERR};
      ibv_send_wr request = work.request();
      ibv_send_wr* refused = nullptr;
      if (ibv_post_send(endpoint.qp.get(), &request, &refused) != 0) return done.status;
      while (ibv_poll_cq(endpoint.send_cq.get(), 1, &done) == 0) sched_yield();
      return done.status;
    };

    std::array<ibv_wc_status, 3> statuses{};
    std::array<int, 4> errors{};
    {
      const MemoryHoard hoard;
      statuses = {run(from, datagram), run(a, good), run(a, bad)};
      errors = {refusal(ibv_alloc_pd(a.device.context())),
                refusal(ibv_create_cq(a.device.context(), 1, nullptr, nullptr, 0)),
                refusal(ibv_create_qp(a.device.pd(), &wanted)),
                refusal(ibv_reg_mr(a.device.pd(), &wanted, sizeof wanted, 0))};
      a.qp.reset();
    }
    EXPECT_EQ(statuses, (std::array{IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR}));
    EXPECT_EQ(errors, (std::array{ENOMEM, ENOMEM, ENOMEM, ENOMEM}));
    to.receive_cq.next();
    auto [c, d] = connected_pair();
    expect_delivery(c, d);
  }};
}

pid_t progress_thread_of(pid_t process) {
  for (const auto& task :
       std::filesystem::directory_iterator{"/proc/" + std::to_string(process) + "/task"}) {
    std::string name;
    std::ifstream{task.path() / "comm"} >> name;
    if (name == "softhca") return std::stoi(task.path().filename());
  }
  return 0;
}

TEST(StarvedPeer, IsWaitedForWellBeyondTheRetries) {
  const Peer peer{passive_target};
  Endpoint a{{.timeout = 14, .retry_count = 4}};  // 335 ms in all.
  a.connect(peer);
  a.run(Write{a.buffer.sge(), a.peer.buffer});

  // With one thread held, the process looks as it does when that thread gets no processor.
  const pid_t thread = progress_thread_of(peer.pid());
  if (ptrace(PTRACE_SEIZE, thread, 0, 0) != 0) GTEST_SKIP() << "ptrace is forbidden";
  must(static_cast<int>(ptrace(PTRACE_INTERRUPT, thread, 0, 0)));
  EXPECT_EQ(waitpid(thread, nullptr, __WALL), thread);
  a.post(Write{a.buffer.sge(), a.peer.buffer});
  EXPECT_TRUE(a.send_cq.stays_empty(700ms));
  must(static_cast<int>(ptrace(PTRACE_DETACH, thread, 0, 0)));
  a.send_cq.next();
}

}  // namespace
}  // namespace softhca::test
