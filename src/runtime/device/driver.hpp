#pragma once

#include <atomic>
#include <mutex>

#include "core/device/bring_up.hpp"
#include "core/device/profile.hpp"
#include "runtime/observe/faults.hpp"

namespace softhca::runtime {

/// What a kernel driver does around the firmware: it brings the adapter up for its first user and
/// down after its last, traces each command, and waits only so long for the answer.
class Driver {
 public:
  struct Ticket {
    adapter::CommandCode code;
    /// Numbers the command in the trace. It reserves nothing, so a ticket may just be dropped.
    std::uint16_t token;
    Instant posted;
  };

  Driver(const adapter::Profile& profile, Log& log, Faults& faults);

  /// Returns when the firmware takes the command up, and fails if it never does. It may sleep, so
  /// call it with no lock held. Call finish() with the outcome.
  Result<Ticket> post(adapter::CommandCode code, std::optional<std::uint32_t> qp_ordinal = {});
  void finish(const Ticket& ticket, const Refusal* refusal) const;

  /// Returns the incarnation of the adapter, for detach().
  Result<std::uint32_t> attach();
  void detach(std::uint32_t incarnation);
  /// The adapter has failed: its users no longer count, and the next one starts from a reset.
  void note_failure() { ++incarnation_; }
  std::uint32_t incarnation() const { return incarnation_; }

 private:
  Refusal time_out(const Ticket& ticket, const adapter::FaultRule& rule) const;
  Refusal fail(const Ticket& ticket, const adapter::FaultRule& rule) const;

  Duration timeout_;
  Log& log_;
  Faults& faults_;
  std::atomic<std::uint32_t> incarnation_ = 0;
  std::atomic<std::uint16_t> next_token_ = 0;

  std::mutex lifetime_mutex_;
  /// That which `users_` have attached to.
  std::uint32_t attached_incarnation_ = 0;
  std::uint32_t users_ = 0;
  adapter::BringUp bring_up_;
};

}  // namespace softhca::runtime
