#include "preload/verbs/verb.hpp"

#include "preload/common/exit_diagnostic.hpp"
#include "preload/common/process_runtime.hpp"
#include "preload/instrument/instrumentation.hpp"

namespace softhca::preload {
namespace {

void tell_of(const char* verb, const Refusal& refusal) {
  if (runtime::Runtime* runtime = process_runtime()) {
    if (runtime->log().is_verbose()) {
      runtime->log().trace(explanation_of(verb, refusal));
    } else if (!runtime->settings().checks) {
      keep_for_exit(runtime->log(), verb, refusal);
    }
  }
  if (Instrumentation* instrumentation = Instrumentation::get())
    instrumentation->on_refused(verb, refusal);
}

}  // namespace

[[gnu::noinline]] int refused(const char* verb, const Refusal& refusal) noexcept {
  // The refusal may be for want of memory, and then it goes unexplained.
  if_memory_allows([&] { tell_of(verb, refusal); });
  errno = refusal.error;
  return refusal.error;
}

}  // namespace softhca::preload
