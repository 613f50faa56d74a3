#pragma once

#include <cstdint>

#include "base/time.hpp"

namespace softhca::congestion {

/// Decides how much one requester may send on a link that can lose packets.
class Controller {
 public:
  virtual ~Controller() = default;

  /// The most packets that may be unacknowledged. At least 1.
  virtual std::uint32_t window() const = 0;
  /// Nothing may be sent before this.
  virtual Instant next_send_time() const { return Instant::min(); }

  virtual void on_acknowledged(std::uint32_t packets) = 0;
  virtual void on_loss() = 0;
};

}  // namespace softhca::congestion
