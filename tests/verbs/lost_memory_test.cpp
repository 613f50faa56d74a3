// Memory that a region cannot keep fails the request, not the process. That is what an on-demand
// region has lost, and the end of a file that has been truncated.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

enum class Loss { kUnmapped, kProtected, kTruncated };

struct LossCase {
  const char* name;
  Loss loss;
  std::size_t size;  ///< Of the request, which ends in the lost page.
};

/// A connection, and memory whose last page can be lost.
struct LostMemory : testing::TestWithParam<LossCase> {
  static constexpr std::size_t kSize = 256 * kKiB;

  LostMemory() {
    must(ftruncate(file.get(), kSize));
    // The device maps what it needs now, so that nothing of its own fills the hole later.
    a.run(Write{a.buffer.sge(), b.buffer.remote()});
    a.run(Read{a.buffer.sge(), b.buffer.remote()});
  }

  ~LostMemory() override {
    reporting_failures([] {
      const auto [c, d] = connected_pair();
      expect_delivery(c, d);
    });
  }

  Region lose(const Endpoint& owner) const {
    const unsigned paging = GetParam().loss == Loss::kTruncated ? 0 : IBV_ACCESS_ON_DEMAND;
    Region region{owner.device, pages.bytes(), kFullAccess | paging};
    std::uint8_t* const last_page = &pages.bytes()[kSize - kPage];
    switch (GetParam().loss) {
      case Loss::kUnmapped: must(munmap(last_page, kPage)); break;
      case Loss::kProtected: must(mprotect(last_page, kPage, PROT_NONE)); break;
      case Loss::kTruncated: must(ftruncate(file.get(), kSize - kPage)); break;
    }
    return region;
  }

  void expect_remote_failure(const Work& work) const {
    a.post(work);
    const ibv_wc_status status = a.send_cq.any().status;
    EXPECT_TRUE(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR)
        << ibv_wc_status_str(status);
    EXPECT_TRUE(eventually([&] { return b.state() == IBV_QPS_ERR; }));
  }

  const std::size_t size = GetParam().size;
  const std::size_t offset = kSize - size;
  Descriptor file{memfd_create("lost", MFD_CLOEXEC)};
  Mapping pages{kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get()};
  Pair pair = connected_pair({.buffer_size = kSize});
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

INSTANTIATE_TEST_SUITE_P(, LostMemory,
                         testing::Values(LossCase{"UnmappedSmall", Loss::kUnmapped, 8},
                                         LossCase{"UnmappedLarge", Loss::kUnmapped, 200'000},
                                         LossCase{"Protected", Loss::kProtected, 5000},
                                         LossCase{"Truncated", Loss::kTruncated, 5000}),
                         [](const auto& instance) { return instance.param.name; });

TEST_P(LostMemory, AsTheSourceOfAWrite) {
  a.run(Write{lose(a).sge(offset, size), b.buffer.remote()}, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
}

TEST_P(LostMemory, AsTheSourceOfASendWhichNeverCompletesAtTheReceiver) {
  b.receive(b.buffer.sge());
  a.run(Send{lose(a).sge(offset, size)}, IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(b.receive_cq.stays_empty());
}

TEST_P(LostMemory, AsTheDestinationOfARead) {
  a.run(Read{lose(a).sge(offset, size), b.buffer.remote()}, IBV_WC_LOC_PROT_ERR);
}

TEST_P(LostMemory, AsTheResultOfAnAtomic) {
  a.run(FetchAdd{lose(a).sge(kSize - 8, 8), b.buffer.remote(), 1}, IBV_WC_LOC_PROT_ERR);
}

TEST_P(LostMemory, AsTheTargetOfAWrite) {
  expect_remote_failure(Write{a.buffer.sge(0, size), lose(b).remote(offset)});
}

TEST_P(LostMemory, AsTheTargetOfARead) {
  expect_remote_failure(Read{a.buffer.sge(0, size), lose(b).remote(offset)});
}

TEST_P(LostMemory, AsTheTargetOfAFetchAdd) {
  expect_remote_failure(FetchAdd{a.buffer.sge(0, 8), lose(b).remote(kSize - 8), 1});
}

TEST_P(LostMemory, AsTheTargetOfACompareSwap) {
  expect_remote_failure(CompareSwap{a.buffer.sge(0, 8), lose(b).remote(kSize - 8), 0, 1});
}

TEST_P(LostMemory, AsAReceiveBuffer) {
  const Region lost = lose(b);
  b.receive(lost.sge(offset, size), 1);
  a.run(Send{a.buffer.sge(0, size)}, IBV_WC_REM_OP_ERR);
  b.receive_cq.expect(1, IBV_WC_LOC_PROT_ERR);
}

TEST_P(LostMemory, InAThreadThatBlocksEverySignal) {
  in_parallel(1, [&](unsigned /*index*/) {
    sigset_t all{};
    sigfillset(&all);
    must(pthread_sigmask(SIG_BLOCK, &all, nullptr));
    a.run(Write{lose(a).sge(offset, size), b.buffer.remote()}, IBV_WC_LOC_PROT_ERR);
  });
}

TEST(UnloadedLibrary, IsNotConfusedWithTheNextAtItsAddress) {
  constexpr const char* kLibrary = "libBrokenLocale.so.1";
  const auto [a, b] = connected_pair();
  void* library = dlopen(kLibrary, RTLD_NOW);
  ASSERT_NE(library, nullptr);
  auto* code = static_cast<std::uint8_t*>(dlsym(library, "__ctype_get_mb_cur_max"));
  const Region region{a.device, Bytes{code, 8}, 0};
  a.run(Write{region.sge(), b.buffer.remote()});

  dlclose(library);
  library = dlopen(kLibrary, RTLD_NOW);
  a.run(Write{region.sge(), b.buffer.remote()}, IBV_WC_LOC_PROT_ERR);
  dlclose(library);
}

TEST(ProgramsOwnFaults, StillReachItsHandlerWhileOursDoNot) {
  Peer peer{[](const Mailbox& parent) {
    const auto [a, b] = connected_pair();
    const Region region{a.device, kPage, kFullAccess | IBV_ACCESS_ON_DEMAND};
    std::signal(SIGSEGV, [](int) { _exit(9); });
    must(mprotect(region.bytes().data(), kPage, PROT_NONE));
    a.run(Write{region.sge(), b.buffer.remote()}, IBV_WC_LOC_PROT_ERR);
    parent.meet();
    *static_cast<volatile std::uint8_t*>(region.bytes().data()) = 1;
  }};
  peer.meet();
  EXPECT_EQ(peer.wait(), 9);
}

}  // namespace
}  // namespace softhca::test
