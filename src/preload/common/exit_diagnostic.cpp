#include "preload/common/exit_diagnostic.hpp"

#include <array>
#include <cstdlib>
#include <optional>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/fork.hpp"
#include "os/spin_lock.hpp"
#include "preload/common/spare_memory.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::preload {
namespace {

class ExitDiagnostic {
 public:
  /// A verb has a refusal, and a call of rdma_cm has an error and a reason.
  struct FailedCall {
    std::string_view call;
    std::optional<Refusal> refusal;
    int error = 0;
    std::array<char, 256> reason{};
  };

  void keep(const runtime::Log& log, const FailedCall& call) {
    const std::unique_lock lock{lock_, std::try_to_lock};
    if (!lock) return;
    if (log_ == nullptr) on_exit(print, this);
    log_ = &log;
    call_ = call;
    time_ = now();
    generation_ = fork_generation();
  }

 private:
  static void print(int status, void* self) noexcept {
    constexpr Duration kSoon = 5s;
    auto& last = *static_cast<ExitDiagnostic*>(self);
    const std::unique_lock lock{last.lock_, std::try_to_lock};
    if (status == 0 || !lock) return;
    if (last.generation_ != fork_generation() || now() - last.time_ > kSoon) return;
    (void)attempt([&]() -> Result<> {
      const auto& [call, refusal, error, reason] = last.call_;
      last.log_->tell(fmt::format(
          "before the program exited with {}, {}", status & 0xff,
          refusal ? explanation_of(call, *refusal) : explanation_of(call, error, reason.data())));
      return {};
    });
  }

  /// Only ever tried, since a signal handler may call exit().
  SpinLock lock_;
  const runtime::Log* log_ = nullptr;
  FailedCall call_;
  Instant time_{};
  std::uint32_t generation_ = 0;
};

constinit ExitDiagnostic exit_diagnostic;

bool is_no_probe(std::string_view call, int error) {
  constexpr std::array<std::string_view, 6> kCalls{"ibv_modify_qp",   "ibv_create_ah",
                                                   "ibv_wr_complete", "rdma_resolve_route",
                                                   "rdma_connect",    "rdma_accept"};
  return (error == EINVAL || error == ENOMEM) &&
         (call.starts_with("ibv_post_") || std::ranges::count(kCalls, call) != 0);
}

}  // namespace

std::string explanation_of(std::string_view call, int error, std::string_view reason) {
  const char* name = strerrorname_np(error);
  return fmt::format("{} failed with {}: {}", call, name != nullptr ? name : "?", reason);
}

std::string explanation_of(std::string_view verb, const Refusal& refusal) {
  const std::string_view advice = advice_for(refusal);
  return fmt::format("{}{}{}", explanation_of(verb, refusal.error, describe(refusal)),
                     advice.empty() ? "" : "\n  try: ", advice);
}

void keep_for_exit(const runtime::Log& log, std::string_view verb, const Refusal& refusal) {
  // A fault rule's doing has been explained already.
  if (std::holds_alternative<refusal::FirmwareStatus>(refusal.reason)) return;
  if (is_no_probe(verb, refusal.error)) exit_diagnostic.keep(log, {verb, refusal});
}

void keep_for_exit(const runtime::Log& log, std::string_view call, int error,
                   std::string_view reason) {
  if (!is_no_probe(call, error)) return;
  ExitDiagnostic::FailedCall failed{.call = call, .error = error};
  reason.copy(failed.reason.data(), failed.reason.size() - 1);
  exit_diagnostic.keep(log, failed);
}

}  // namespace softhca::preload
