#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "core/base/time.hpp"

namespace softhca::congestion {

/// The bounds of one connection's window, in packets.
struct WindowRange {
  std::uint32_t initial;
  std::uint32_t largest;
};

struct Loss {
  /// How many packets must be sent again, and how many were unacknowledged.
  std::uint32_t packets;
  std::uint32_t in_flight;
  /// How many timeouts in a row have found it; 0 if the peer told us.
  std::uint32_t timeouts = 0;
};

/// Decides how much one queue pair may send, and when. This base is the algorithm `none`: a fixed
/// window that reacts to nothing.
///
/// What is asked for every packet is a plain field, and no clock is needed unless is_paced().
class Controller {
 public:
  explicit Controller(double window) : window_{window} {}
  virtual ~Controller() = default;

  /// In packets. Below 1, single packets are paced to that many in a round trip.
  double window() const { return window_; }
  /// The most packets that may be unacknowledged.
  std::uint32_t packets_allowed() const { return static_cast<std::uint32_t>(std::ceil(window_)); }
  bool is_paced() const { return is_paced_; }

  /// Whether its packets should ask switches for marks (ECN) in place of drops.
  virtual bool uses_marks() const { return false; }
  virtual bool wants_every_acknowledgement() const { return false; }
  /// Whether pacing holds back the answers to reads too. A window does not: the reader's own
  /// covers them, and this one changes only as its own requests are acknowledged.
  virtual bool paces_replies() const { return false; }
  /// In bits per second; 0 if no rate is imposed.
  virtual double rate() const { return 0; }

  /// Called while is_paced(), for each packet. Returns when the next may leave.
  virtual Instant on_sent(Instant now, std::uint32_t /*bytes*/) { return now; }
  /// Comes before the on_acknowledged() of the same acknowledgement.
  virtual void on_round_trip(Instant /*now*/, Duration /*time*/) {}
  virtual void on_acknowledged(std::uint32_t /*packets*/, bool /*echoes_mark*/) {}
  /// A congestion notification packet has come.
  virtual void on_cnp(Instant /*now*/) {}
  virtual void on_loss(const Loss& /*loss*/) {}

 protected:
  void set_window(double window) { window_ = window; }
  void set_paced(bool is_paced) { is_paced_ = is_paced; }

 private:
  double window_;
  bool is_paced_ = false;
};

/// Makes the losses among packets that were in flight together count as one.
class LossEpisode {
 public:
  /// Returns whether this loss begins a new episode.
  bool begin(const Loss& loss) {
    if (remaining_ != 0 && loss.timeouts == 0) return false;
    remaining_ = loss.in_flight;
    return true;
  }
  void on_acknowledged(std::uint32_t packets) { remaining_ -= std::min(remaining_, packets); }
  bool is_over() const { return remaining_ == 0; }

 private:
  std::uint32_t remaining_ = 0;
};

/// The wait between single packets that makes a `window` below 1.
inline Duration spacing_for(double window, Duration round_trip) {
  // A round trip that a stopped process stretched must not silence the sender for minutes.
  constexpr std::chrono::duration<double, std::nano> kLongest = 100ms;
  return std::chrono::duration_cast<Duration>(std::min(round_trip / window, kLongest));
}

}  // namespace softhca::congestion
