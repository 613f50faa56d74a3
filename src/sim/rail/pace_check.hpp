#pragma once

#include <optional>
#include <string>

#include "sim/rail/rail_settings.hpp"

namespace softhca::sim {

/// How many of a cluster's threads had a processor, and how many waited for one, on average.
struct ThreadLoad {
  double running = 0;
  double waiting = 0;
};

/// Decides whether the machine ran a switch fast enough for its rates and queues to be those of
/// the model, and not those of the machine.
class PaceCheck {
 public:
  /// A tenth of a second or so of the switch's work.
  struct Period {
    Duration length;
    Duration processor_time;
    /// How often the switch woke.
    std::uint64_t passes;
    /// The most bytes that any one port sent.
    std::uint64_t busiest_load;
    ThreadLoad threads{};
  };

  PaceCheck(const RailSettings& settings, unsigned processors);

  /// A frame reached its host so long after the model said that it should.
  void count_frame(std::size_t bytes, Duration lateness);
  /// The kernel had no room for these until the switch came to read them.
  void count_unread(std::uint64_t frames) { unread_frames_ += frames; }
  void end_period(const Period& period);

  /// Why the machine has not kept up, as a sentence with no capital or full stop.
  std::optional<std::string> complaint() const;

 private:
  bool is_starved(const ThreadLoad& threads) const;

  double rate_;
  unsigned processors_;
  Duration tolerance_;
  /// The share of one processor that the switch can count on. The hosts need several times as much.
  double budget_;
  std::uint64_t frames_in_period_ = 0;
  std::uint64_t bytes_in_period_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t late_bytes_ = 0;
  /// Of the periods in which the switch could not have filled a port.
  std::uint64_t limited_bytes_ = 0;
  /// Of the periods in which the hosts had too little processor time, and filled no port.
  std::uint64_t starved_bytes_ = 0;
  std::uint64_t starved_periods_ = 0;
  std::uint64_t unread_frames_ = 0;
};

}  // namespace softhca::sim
