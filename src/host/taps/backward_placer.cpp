#include "host/taps/backward_placer.hpp"

#include <thread>

#include "host/system/no_cancel.hpp"
#include "transport/buffer_list.hpp"

namespace softhca::host {

Checked<> BackwardPlacer::place(std::uint8_t* memory, Bytes data, bool ends_message) {
  // Aligned words stay whole, as they do on any bus.
  constexpr std::uintptr_t kWord = 8;
  const auto start = reinterpret_cast<std::uintptr_t>(memory);
  const std::size_t front = ((start + data.size() / 2 + kWord - 1) & -kWord) - start;
  if (!ends_message || front == 0 || front >= data.size()) {
    return transport::write_memory(memory, data);
  }

  if (auto placed = transport::write_memory(memory + front, data.subspan(front)); !placed) {
    return placed;
  }
  // A pause holds up the whole lane, so a long stream of writes gets fewer.
  constexpr std::uint64_t kFirstWrites = 256;
  if (dice_.one_in(++writes_ <= kFirstWrites ? 2 : 64)) {
    const NoCancel guard;
    std::this_thread::sleep_for(dice_.time(50us, 5));
  }
  return transport::write_memory(memory, data.first(front));
}

}  // namespace softhca::host
