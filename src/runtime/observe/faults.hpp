#pragma once

#include "core/device/profile.hpp"
#include "core/faults/fault_injector.hpp"
#include "os/event_loop.hpp"
#include "runtime/observe/log.hpp"
#include "runtime/observe/tally.hpp"

namespace softhca::runtime {

/// A device's fault rules on a real host: it takes them from --fault, and reports which have fired.
class Faults final : private adapter::FaultInjector::Owner, public adapter::FaultInjector {
 public:
  /// `alarm` rings when the device should call take_due_rules().
  Faults(const Settings& settings, const adapter::DeviceProfile& device, Log& log,
         EventLoop::Alarm& alarm);

  /// Starts the rules of --fault, and so their clocks. Later calls do nothing.
  void begin();
  bool is_concerned_by(const adapter::FaultRule& rule) const {
    return (!rule.device || rule.device == device_) && rule.port.value_or(1) <= port_count_;
  }

  /// Tells the user of the rules that fired on none of a process's devices, except for those that
  /// `softhca run` will report.
  static void report_unfired(std::span<Faults* const> devices);

 private:
  void set_fault_alarm(Instant time) override { alarm_.set(time); }
  void on_first_firing(const adapter::FaultRule& rule) override;

  const Settings& settings_;
  std::string device_;
  std::uint32_t port_count_;
  Log& log_;
  EventLoop::Alarm& alarm_;
  Tally tally_{kFaultTally};
  std::once_flag has_begun_;
};

}  // namespace softhca::runtime
