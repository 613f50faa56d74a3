#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "core/base/algorithm.hpp"
#include "core/base/gid.hpp"
#include "core/lossy/congestion/controller.hpp"
#include "core/lossy/congestion/parameters.hpp"

namespace softhca::congestion {

struct SharedRate;

/// Makes the controllers of one adapter, and must outlive them. Any thread may use it.
class Engine {
 public:
  explicit Engine(const Parameters& parameters) : parameters_{parameters} {}

  const Parameters& parameters() const { return parameters_; }

  /// `most_packets` is as many as the peer could buffer.
  std::unique_ptr<Controller> make_controller(Algorithm algorithm, const Gid& destination,
                                              std::uint32_t mtu, std::uint32_t most_packets);

 private:
  std::shared_ptr<SharedRate> rate_towards(const Gid& destination);

  Parameters parameters_;
  std::mutex mutex_;
  std::map<Gid, std::weak_ptr<SharedRate>> rates_;
  std::size_t sweep_at_size_ = 0;
};

}  // namespace softhca::congestion
