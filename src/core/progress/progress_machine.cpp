#include "core/progress/progress_machine.hpp"

#include <utility>

namespace softhca::progress {

void ProgressMachine::advance(const Findings& found, Instant now) {
  found.has_moved ? on_packets(found, now) : on_nothing(found, now);
}

void ProgressMachine::begin_wait(Instant now) {
  // A wait that ends for another reason, such as a timer of the program, leads to no further spin.
  const bool spins = std::exchange(are_packets_close_, false) && spins_.should_try();
  state_ = spins ? State::kSpinning : State::kSettling;
  has_spun_ = false;
  last_work_ = now;
}

void ProgressMachine::on_packets(const Findings& found, Instant now) {
  const bool was_spinning = state_ == State::kSpinning;
  if (was_spinning && has_spun_) spins_.on_outcome(true);
  has_spun_ = false;
  // The time may include a wake-up.
  are_packets_close_ = now - std::exchange(last_work_, now) < 2 * kLongestSpin;
  const bool spins =
      !found.is_program_active && (was_spinning || (are_packets_close_ && spins_.should_try()));
  state_ = spins ? State::kSpinning : State::kSettling;
}

void ProgressMachine::on_nothing(const Findings& found, Instant now) {
  if (state_ == State::kSpinning) {
    has_spun_ = true;
    const bool is_over = now - last_work_ >= kLongestSpin;
    if (is_over) spins_.on_outcome(false);
    if (is_over || found.is_program_active) state_ = State::kSettling;
  } else if (sleeps()) {
    state_ = State::kSettling;
  } else if (found.needs_tick || found.is_program_active) {
    state_ = State::kTicking;
  } else {
    state_ = state_ == State::kSettling ? State::kParking : State::kParked;
  }
}

}  // namespace softhca::progress
