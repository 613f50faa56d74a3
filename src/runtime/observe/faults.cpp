#include "runtime/observe/faults.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/clock.hpp"
#include "os/exit_lock.hpp"
#include "os/random.hpp"

namespace softhca::runtime {

Faults::Faults(const Settings& settings, const adapter::DeviceProfile& device, Log& log,
               EventLoop::Alarm& alarm)
    : FaultInjector{settings.seed ? *settings.seed : random_number() % 1'000'000, kSteadyClock,
                    *this},
      settings_{settings},
      device_{device.name},
      port_count_{device.ports},
      log_{log},
      alarm_{alarm} {}

void Faults::begin() {
  std::call_once(has_begun_, [this] {
    for (const std::string& text : settings_.faults) {
      adapter::FaultRule rule = *adapter::parse_fault_rule(text);
      if (is_concerned_by(rule)) add(std::move(rule));
    }
  });
}

/// The tally is written at once, since the process may not live to exit.
void Faults::on_first_firing(const adapter::FaultRule& rule) {
  log_.trace(fmt::format("fault rule {} fires", quote_word(rule.text)));
  if (!tally_.is_kept() || std::ranges::count(settings_.faults, rule.text) == 0) return;
  if (const auto added = tally_.add(rule.text); !added) {
    log_.notice(fmt::format("fault rule {} fires, but softhca run cannot be told: {}",
                            quote_word(rule.text), added.error()));
  }
}

void Faults::report_unfired(std::span<Faults* const> devices) {
  std::map<std::string, bool> has_fired;
  for (Faults* faults : devices) {
    if (!faults->has_rules()) continue;
    const auto lock = lock_for_exit(faults->mutex());
    if (!lock) return;
    for (const auto& entry : faults->plan().entries())
      has_fired[entry.rule.text] |= entry.fired != 0;
  }
  for (const auto& [text, fired] : has_fired) {
    const Faults& first = *devices.front();
    const bool is_tallied =
        std::ranges::count(first.settings_.faults, text) != 0 && first.tally_.is_within_reach();
    if (!fired && !is_tallied) {
      first.log_.notice(fmt::format("fault rule {} never fired", quote_word(text)));
    }
  }
}

}  // namespace softhca::runtime
