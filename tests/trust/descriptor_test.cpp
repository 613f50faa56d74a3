// The adapter shares the program's table of descriptors, and stands in for a library.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "fixture/endpoint.hpp"

namespace {

std::atomic<bool> delays_accept = false;
std::atomic<int> accepted_number = -1;

}  // namespace

/// The adapter's call comes here, since a program's own symbols are found first.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int accept4(int listener, sockaddr* address,
                                                      socklen_t* size, int flags) {
  const auto number = static_cast<int>(syscall(SYS_accept4, listener, address, size, flags));
  if (number >= 0 && delays_accept.exchange(false)) {
    accepted_number = number;
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
  return number;
}

namespace softhca::test {
namespace {

constexpr int kFirstFreeDescriptor = STDERR_FILENO + 1;

std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  std::erase_if(numbers, [](int n) { return n < kFirstFreeDescriptor || fcntl(n, F_GETFD) < 0; });
  return numbers;
}

/// After `sweep`, old and new connections work, and the program's new files stay empty.
void expect_to_survive(void (*sweep)()) {
  const Device device;
  const CompletionChannel channel{device};
  Endpoint a{device};
  Endpoint b{device, {.channel = channel.get()}};
  connect(a, b);
  expect_delivery(a, b);

  const int programs_own = fcntl(STDERR_FILENO, F_DUPFD, 200);
  sweep();
  EXPECT_EQ(fcntl(programs_own, F_GETFD), -1);
  std::vector<int> files(40);
  for (int& file : files) file = memfd_create("the program's", 0);

  b.receive_cq.arm();
  b.receive(b.buffer.sge());
  a.post(Send{a.buffer.sge(0, 8)});
  EXPECT_EQ(channel.next(), b.receive_cq.get());
  const Peer peer{passive_target};
  Endpoint c;
  c.connect(peer);
  c.run(Write{c.buffer.sge(), c.peer.buffer});
  for (const int file : files) EXPECT_EQ(lseek(file, 0, SEEK_END), 0);
}

TEST(Descriptors, SurviveClosefrom) {
  const Peer program{
      [](const Mailbox&) { expect_to_survive([] { closefrom(kFirstFreeDescriptor); }); }};
}

TEST(Descriptors, SurviveCloseRange) {
  const Peer program{[](const Mailbox&) {
    expect_to_survive([] { must(close_range(kFirstFreeDescriptor, ~0U, 0)); });
  }};
}

TEST(Descriptors, SurviveCloseRangeThroughSyscall) {
  const Peer program{[](const Mailbox&) {
    expect_to_survive(
        [] { must(static_cast<int>(syscall(SYS_close_range, kFirstFreeDescriptor, ~0U, 0))); });
  }};
}

TEST(Descriptors, SurviveALoopOfClose) {
  const Peer program{[](const Mailbox&) {
    expect_to_survive([] {
      for (int number = kFirstFreeDescriptor; number < 1024; ++number) close(number);
    });
  }};
}

/// Calls `act` with the number of a peer's connection, which the progress thread has only just got
/// from the kernel. The connection must work afterwards.
void act_in_mid_accept(const Mailbox& parent, void (*act)(int number)) {
  Endpoint target{{.type = IBV_QPT_UD}};
  target.connect(target.address());
  target.receive(target.buffer.sge());
  delays_accept = true;
  parent.send(target.address());
  ASSERT_TRUE(eventually([] { return accepted_number >= 0; }));
  act(accepted_number);
  EXPECT_EQ(target.receive_cq.next().byte_len, kGrhSize + 8);
  parent.meet();
}

template <void (*kAct)(int number)>
void expect_to_survive_in_mid_accept() {
  const Peer program{[](const Mailbox& parent) { act_in_mid_accept(parent, kAct); }};
  Endpoint sender{{.type = IBV_QPT_UD}};
  sender.connect(program.receive<Address>());
  sender.run(Send{sender.buffer.sge(0, 8)});
  program.meet();
}

void close_singly(int number) { close(number); }
void close_as_range(int number) { close_range(number, number, 0); }
void replace(int number) { dup2(STDERR_FILENO, number); }
void expect_closed_in_child(int number) {
  const pid_t child = fork();
  if (child == 0) _exit(fcntl(number, F_GETFD) < 0 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Descriptors, AreProtectedFromTheMomentThatTheyAreOpened) {
  expect_to_survive_in_mid_accept<close_singly>();
  expect_to_survive_in_mid_accept<close_as_range>();
  expect_to_survive_in_mid_accept<closefrom>();
  expect_to_survive_in_mid_accept<replace>();
  expect_to_survive_in_mid_accept<expect_closed_in_child>();
}

TEST(Descriptors, MakeWayForDup2WhileTrafficFlows) {
  const Peer program{[](const Mailbox& parent) {
    Endpoint target;
    target.connect(parent);
    parent.meet();
    const std::vector<int> taken = open_descriptors();
    EXPECT_GT(taken.size(), 5U);
    const Descriptor file{memfd_create("the program's", 0)};
    for (const int number : taken) {
      EXPECT_EQ(number % 2 == 0 ? dup2(file.get(), number) : dup3(file.get(), number, 0), number);
    }
    target.buffer.word() = 1;

    Endpoint later;
    later.connect(parent);
    parent.wait_for_hangup();
    EXPECT_EQ(lseek(file.get(), 0, SEEK_END), 0);
    for (const int number : taken) {
      must(close(number));
      EXPECT_EQ(fcntl(number, F_GETFD), -1);
    }
  }};
  Endpoint a;
  a.connect(program);
  program.meet();
  // The pauses let the target's thread go to sleep, so that it needs its doorbell.
  for (; a.buffer.word() == 0; std::this_thread::sleep_for(1ms)) {
    a.run(Read{a.buffer.sge(), a.peer.buffer});
  }
  std::this_thread::sleep_for(kGlance);
  a.run(Write{a.buffer.sge(), a.peer.buffer});
  Endpoint b;
  b.connect(program);
  b.run(Write{b.buffer.sge(), b.peer.buffer});
}

TEST(Descriptors, AreNeverTheStandardStreams) {
  const Peer program{[](const Mailbox&) {
    const int output = dup(STDOUT_FILENO);
    close(STDOUT_FILENO);
    const Pair pair = connected_pair();
    // The kernel gives out the lowest number, so a new one passes through it.
    const bool is_free = eventually([] { return fcntl(STDOUT_FILENO, F_GETFD) < 0; });
    EXPECT_TRUE(is_free);
    if (!is_free) dup2(output, STDOUT_FILENO);
  }};
}

TEST(Dlsym, FindsEveryPublicFunctionOfTheStockLibrary) {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  const auto find = [&]<typename Function>(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) fail(std::string{"there is no "} + name);
  };

  const char* (*sysfs_path)() = nullptr;
  int (*read_file)(const char*, const char*, char*, std::size_t) = nullptr;
  find("ibv_get_sysfs_path", sysfs_path);
  find("ibv_read_sysfs_file", read_file);
  std::array<char, 16> text{};
  const char* state = "class/infiniband/softhca0/ports/1/state";
  EXPECT_EQ(read_file(sysfs_path(), state, text.data(), text.size()), 9);
  EXPECT_STREQ(text.data(), "4: ACTIVE");
  EXPECT_EQ(read_file(sysfs_path(), state, text.data(), 9), -1);
  EXPECT_EQ(read_file(sysfs_path(), "class/infiniband/none", text.data(), text.size()), -1);

  // The stock library is loaded too, next after ours.
  Dl_info stock_file{};
  dladdr(dlsym(RTLD_DEFAULT, "verbs_open_device"), &stock_file);
  void* stock = dlmopen(LM_ID_BASE, stock_file.dli_fname, RTLD_NOW);
  for (const char* name : {"ibv_copy_ah_attr_from_kern", "ibv_copy_qp_attr_from_kern",
                           "ibv_copy_path_rec_from_kern", "ibv_copy_path_rec_to_kern"}) {
    void (*copy)(void*, const void*) = nullptr;
    find(name, copy);
    // dlsym() would give ours.
    void* versioned = dlvsym(stock, name, "IBVERBS_1.1");
    const auto stock_copy = reinterpret_cast<decltype(copy)>(
        versioned != nullptr ? versioned : dlvsym(stock, name, "IBVERBS_1.0"));
    ASSERT_NE(copy, stock_copy);
    std::vector<std::uint8_t> from = pattern(256, 1);
    // The enumerations among the first words must stay within their range.
    for (std::size_t at = 0; at < 20; ++at) from[at] = at % 4 == 0 ? at / 4 % 3 : 0;
    std::vector<std::uint8_t> ours(256);
    std::vector<std::uint8_t> expected(256);
    copy(ours.data(), from.data());
    stock_copy(expected.data(), from.data());
    EXPECT_TRUE(same(ours, expected)) << name;
  }
}

}  // namespace
}  // namespace softhca::test
