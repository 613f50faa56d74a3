#include "torture/report.hpp"

#include <cstdio>
#include <cstdlib>

namespace softhca::torture {
namespace {

const sim::Scheduler* trace_clock = nullptr;

}  // namespace

void trace_by(const sim::Scheduler* scheduler) { trace_clock = scheduler; }
bool is_tracing() { return trace_clock != nullptr; }

void write_trace(const std::string& line) {
  const std::chrono::duration<double, std::micro> time = trace_clock->now().time_since_epoch();
  std::printf("%12.1f us  %s\n", time.count(), line.c_str());
}

void fail(const std::string& broken_rule) {
  std::printf("%s\n", broken_rule.c_str());
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

Tally& tally() {
  static Tally counts;
  return counts;
}

}  // namespace softhca::torture
