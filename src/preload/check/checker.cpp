#include "preload/check/checker.hpp"

#include "os/no_cancel.hpp"

namespace softhca::check {

void Checker::publish_all() noexcept {
  if (is_inside) return;
  const NoCancel guard;
  const Inside inside;
  try {
    const std::scoped_lock reporting{reporter_mutex_};
    std::unique_lock recording{records_mutex_};
    const std::vector<Finding> findings = records_.findings.take();
    recording.unlock();
    for (const Finding& finding : findings) reporter_.report(finding);
  } catch (const std::exception&) {
    has_given_up_ = true;
  }
}

bool Checker::finish() noexcept {
  record([](Records& records) { records.queues.on_exit(); });
  // This also waits for a report that another thread has begun.
  publish_all();
  if (has_given_up_) reporter_.report_out_of_memory();
  return reporter_.has_untallied_findings();
}

}  // namespace softhca::check
