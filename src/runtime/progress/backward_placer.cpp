#include "runtime/progress/backward_placer.hpp"

#include <thread>

#include "os/no_cancel.hpp"

namespace softhca::runtime {

bool BackwardPlacer::place(transport::DmaEngine& dma, const transport::Access& rest, Bytes data) {
  // Aligned words stay whole, as they do on any bus.
  constexpr std::uint64_t kWord = 8;
  const std::size_t front = ((rest.address + data.size() / 2 + kWord - 1) & -kWord) - rest.address;
  const bool ends_message = data.size() == rest.length;
  if (!ends_message || front == 0 || front >= data.size()) return dma.write(rest, 0, data);

  if (!dma.write(rest, front, data.subspan(front))) return false;
  // A pause holds up the whole shard, so a long stream of writes gets fewer.
  constexpr std::uint64_t kFirstWrites = 256;
  if (dice_.one_in(++writes_ <= kFirstWrites ? 2 : 64)) {
    const NoCancel guard;
    std::this_thread::sleep_for(dice_.time(50us, 5));
  }
  return dma.write(rest, 0, data.first(front));
}

}  // namespace softhca::runtime
