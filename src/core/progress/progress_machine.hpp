#pragma once

#include <cstdint>

#include "core/base/backoff.hpp"
#include "core/base/time.hpp"

namespace softhca::progress {

/// Decides when a thread that serves shards on the program's behalf spins, and when it sleeps. The
/// progress thread follows it, and so does a thread of the program while that waits for an event.
///
/// The thread makes a round of its shards as the state says, and reports what it found. Packets
/// lead from any state to kSpinning, or to kSettling if a spin is unlikely to pay. Otherwise:
///
///     kSpinning -> kSettling -> kParking -> kParked
///                   ^  |           |           |
///                   |  '-> kTicking <-'        |
///                   '---------'----------------'
class ProgressMachine {
 public:
  enum class State : std::uint8_t {
    kSpinning,  ///< Serve, with no doorbell asked for.
    kSettling,  ///< Ask for doorbells, and serve what came before that.
    kParking,   ///< The same, after announcing that new work must wake the thread.
    kTicking,   ///< Sleep for at most a tick, and serve.
    kParked,    ///< Sleep until a doorbell or a timer, and serve.
  };

  struct Findings {
    bool has_moved = false;
    /// The program is making calls of its own, and so needs its core.
    bool is_program_active = false;
    /// Something may come that no doorbell and no timer will announce.
    bool needs_tick = false;
  };

  /// About what a sleep and a wake-up cost. Waiting longer than that for a packet is a loss.
  static constexpr Duration kLongestSpin = 100us;

  State state() const { return state_; }
  bool asks_for_doorbells() const {
    return state_ == State::kSettling || state_ == State::kParking;
  }
  bool sleeps() const { return state_ == State::kTicking || state_ == State::kParked; }

  void advance(const Findings& found, Instant now);
  /// The program has begun to wait, as it would for the answer to something that it has just sent.
  void begin_wait(Instant now);

 private:
  void on_packets(const Findings& found, Instant now);
  void on_nothing(const Findings& found, Instant now);

  State state_ = State::kSettling;
  /// The latest packets came soon enough for a spin to have caught them.
  bool are_packets_close_ = false;
  /// This spin has had a round that found nothing.
  bool has_spun_ = false;
  /// Packets may come soon only because we sleep, when their sender needs our core.
  Backoff spins_;
  Instant last_work_{};
};

}  // namespace softhca::progress
