#include "preload/common/listed_device.hpp"

#include "os/fork.hpp"

namespace softhca::preload {
namespace {

struct Listing {
  ibv_device device;
  /// Vendors' libraries read the words after an ibv_device to see whether it is one of theirs.
  std::array<std::uint8_t, 128> padding;
  std::uint32_t index;
  std::uint32_t incarnation;
  std::uint32_t generation;
  /// Keeps it in sight of leak checkers.
  const Listing* earlier;

  /// A forked child counts the incarnations of its devices from zero again.
  bool stands_for(std::uint32_t current) const {
    return current == (generation == fork_generation() ? incarnation : 0);
  }
};

template <std::size_t kSize>
void set_text(char (&field)[kSize], const std::string& text) {
  text.copy(field, kSize - 1);
}

std::unique_ptr<Listing> make_listing(const adapter::Profile& profile, std::uint32_t incarnation,
                                      const Listing* earlier) {
  auto made = std::make_unique<Listing>();
  const std::string uverbs = "uverbs" + std::to_string(profile.device_index);
  made->device = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB};
  set_text(made->device.name, profile.device().name);
  set_text(made->device.dev_name, uverbs);
  set_text(made->device.dev_path, "/sys/class/infiniband_verbs/" + uverbs);
  set_text(made->device.ibdev_path, "/sys/class/infiniband/" + profile.device().name);
  made->index = earlier != nullptr ? earlier->index + adapter::kMostDevices : profile.device_index;
  made->incarnation = incarnation;
  made->generation = fork_generation();
  made->earlier = earlier;
  return made;
}

}  // namespace

ibv_device* listed_device(const runtime::Device& device) {
  static constinit std::array<std::atomic<Listing*>, adapter::kMostDevices> listings{};
  std::atomic<Listing*>& place = listings[device.profile().device_index];
  for (;;) {
    Listing* latest = place;
    const std::uint32_t incarnation = device.incarnation();
    if (latest != nullptr && latest->stands_for(incarnation)) return &latest->device;
    auto made = make_listing(device.profile(), incarnation, latest);
    const bool is_first = place.compare_exchange_strong(latest, made.get());
    if (is_first) return &made.release()->device;
  }
}

std::uint32_t index_of(const ibv_device* listed) {
  return reinterpret_cast<const Listing*>(listed)->index;
}

}  // namespace softhca::preload
