#include "dropin/verb.hpp"

#include "dropin/last_words.hpp"
#include "dropin/process_device.hpp"
#include "dropin/watch/watcher.hpp"

namespace softhca::dropin {
namespace {

void tell_of(const char* verb, const Refusal& refusal) {
  if (host::Device* device = process_device()) {
    if (device->log().is_verbose()) {
      device->log().trace(explanation_of(verb, refusal));
    } else if (!device->settings().checks) {
      keep_for_exit(*device, verb, refusal);
    }
  }
  if (Watcher* watcher = Watcher::get()) watcher->on_refused(verb, refusal);
}

}  // namespace

[[gnu::noinline]] int refused(const char* verb, const Refusal& refusal) noexcept {
  // The refusal may be for want of memory, and then it goes unexplained.
  (void)attempt([&]() -> Result<> {
    tell_of(verb, refusal);
    return {};
  });
  return errno = refusal.error;
}

}  // namespace softhca::dropin
