// A registration cache patches the same calls as softhca does. It must still hear of each release,
// and a region that it knows nothing of must still keep its pages.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

#include "pinned.hpp"

namespace softhca::test {
namespace {

/// From UCX's <ucm/api/ucm.h>.
constexpr int kUcmUnmapped = 1 << 17;
using UcmHandler = void(int event, void* details, void* state);
using UcmSetHandler = int(int events, int priority, UcmHandler* handler, void* state);

TEST(UcxHooks, HearOfReleasesWhileRegionsKeepTheirPages) {
  // They cannot be taken out again.
  const Peer peer{[](const Mailbox& /*parent*/) {
    static std::atomic<int> releases = 0;
    void* ucx = dlopen("libucs.so.0", RTLD_NOW);
    ASSERT_NE(ucx, nullptr) << dlerror();
    auto* set_handler = reinterpret_cast<UcmSetHandler*>(dlsym(ucx, "ucm_set_event_handler"));
    must(set_handler(kUcmUnmapped, 0, [](int, void*, void*) { ++releases; }, nullptr) & 0xff);

    const PinningPeers peers;
    const Region mapped = peers.register_old(map_pages(kPinnedSize));
    int heard = releases;
    must(munmap(mapped.bytes().data(), kPinnedSize));
    EXPECT_GT(releases, heard);
    peers.expect_kept(mapped, map_again(mapped.bytes()));

    const Region on_heap = peers.register_old(grow_heap());
    heard = releases;
    const Bytes regrown = shrink_and_regrow_heap(on_heap.bytes());
    EXPECT_GT(releases, heard);
    peers.expect_kept(on_heap, regrown);
  }};
}

}  // namespace
}  // namespace softhca::test
