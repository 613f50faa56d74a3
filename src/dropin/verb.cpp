#include "dropin/verb.hpp"

#include <cstdlib>
#include <optional>

#include <fmt/format.h>

#include "dropin/process_device.hpp"
#include "dropin/watcher.hpp"

namespace softhca::dropin {
namespace {

std::string explanation_of(std::string_view verb, const Refusal& refusal) {
  const char* name = strerrorname_np(refusal.error);
  const std::string_view advice = advice_for(refusal);
  return fmt::format("{} failed with {}: {}{}{}", verb, name != nullptr ? name : "?",
                     describe(refusal), advice.empty() ? "" : "\n  try: ", advice);
}

/// Refusals pass in silence, since middleware probes by failing. But nobody probes by connecting or
/// posting, so such a refusal is explained if the program exits with a failure soon afterwards.
class LastWords {
 public:
  void remember(host::Device& device, std::string_view verb, const Refusal& refusal) {
    const bool is_no_probe = verb == "ibv_modify_qp" || verb == "ibv_create_ah" ||
                             verb == "ibv_wr_complete" || verb.starts_with("ibv_post_");
    // A fault rule's doing has been explained already.
    if (!is_no_probe || (refusal.error != EINVAL && refusal.error != ENOMEM) ||
        std::holds_alternative<refusal::FirmwareStatus>(refusal.reason) ||
        is_busy_.test_and_set()) {
      return;
    }
    if (device_ == nullptr) on_exit(speak, this);
    device_ = &device;
    verb_ = verb;
    refusal_ = refusal;
    time_ = host::now();
    is_busy_.clear();
  }

 private:
  static void speak(int status, void* self) noexcept {
    constexpr Duration kSoon = 5s;
    auto& last = *static_cast<LastWords*>(self);
    if (status == 0 || last.is_busy_.test_and_set() || !last.refusal_) return;
    if (last.device_->is_inherited() || host::now() - last.time_ > kSoon) return;
    (void)attempt([&]() -> Result<> {
      last.device_->log().tell(fmt::format("before the program exited with {}, {}", status & 0xff,
                                           explanation_of(last.verb_, *last.refusal_)));
      return {};
    });
  }

  std::atomic_flag is_busy_;
  host::Device* device_ = nullptr;
  std::string_view verb_;
  std::optional<Refusal> refusal_;
  Instant time_{};
};

constinit LastWords last_words;

void tell_of(const char* verb, const Refusal& refusal) {
  if (host::Device* device = process_device()) {
    if (device->log().is_verbose()) {
      device->log().trace(explanation_of(verb, refusal));
    } else if (!device->settings().checks) {
      last_words.remember(*device, verb, refusal);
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
