#include "dropin/verb.hpp"

#include <fmt/format.h>

#include "dropin/process_device.hpp"
#include "dropin/watcher.hpp"

namespace softhca::dropin {

[[gnu::noinline]] int refused(const char* verb, const Refusal& refusal) noexcept {
  host::Device* device = process_device();
  if (device != nullptr && device->log().is_verbose()) {
    const char* name = strerrorname_np(refusal.error);
    const std::string_view advice = advice_for(refusal);
    device->log().trace(fmt::format("{} failed with {}: {}{}{}", verb, name != nullptr ? name : "?",
                                    describe(refusal), advice.empty() ? "" : "\n  try: ", advice));
  }
  if (Watcher* watcher = Watcher::get()) watcher->on_refused(verb, refusal);
  return errno = refusal.error;
}

}  // namespace softhca::dropin
