#pragma once

#include "core/device/firmware.hpp"
#include "runtime/device/context_table.hpp"
#include "runtime/device/driver.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {

/// Carries out the fault rules that act on a device as a whole: on its port, its queue pairs or its
/// life. Call it between commands.
class FaultExecutor {
 public:
  FaultExecutor(Faults& faults, Port& port, const adapter::Firmware& firmware,
                adapter::Platform& platform, const ContextTable& contexts, Driver& driver, Log& log)
      : faults_{faults},
        port_{port},
        firmware_{firmware},
        platform_{platform},
        contexts_{contexts},
        driver_{driver},
        log_{log} {}

  /// Returns whether the device has been removed by that.
  bool carry_out_due_rules();

 private:
  template <typename Action>
  void for_each_qp(Action action);
  void update_port();
  void fail_queue_pairs(const adapter::FaultRule& rule);
  void fail_device(const adapter::FaultRule& rule);

  Faults& faults_;
  Port& port_;
  const adapter::Firmware& firmware_;
  adapter::Platform& platform_;
  const ContextTable& contexts_;
  Driver& driver_;
  Log& log_;
};

}  // namespace softhca::runtime
