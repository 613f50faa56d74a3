#include "preload/common/exit_diagnostic.hpp"

#include <array>
#include <cstdlib>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/fork.hpp"
#include "os/spin_lock.hpp"
#include "preload/common/spare_memory.hpp"

namespace softhca::preload {
namespace {

struct LastFailure {
  const runtime::Log& log;
  /// Only ever tried, since a signal handler may call exit(). It guards the rest.
  SpinLock lock;
  std::string_view call;
  Refusal refusal;
  Instant time;
};

constinit PerProcess<LastFailure> last_failures;

void explain_at_exit(int status, void* failure) noexcept {
  constexpr Duration kSoon = 5s;
  // A forked child inherits its parent's handler.
  if (status == 0 || failure != last_failures.find()) return;
  auto& last = *static_cast<LastFailure*>(failure);
  const std::unique_lock lock{last.lock, std::try_to_lock};
  if (!lock || last.call.empty() || now() - last.time > kSoon) return;
  if_memory_allows([&] {
    last.log.tell(fmt::format("before the program exited with {}, {}", status & 0xff,
                              explanation_of(last.call, last.refusal)));
  });
}

bool is_no_probe(std::string_view call, int error) {
  constexpr std::array<std::string_view, 6> kCalls{"ibv_modify_qp",   "ibv_create_ah",
                                                   "ibv_wr_complete", "rdma_resolve_route",
                                                   "rdma_connect",    "rdma_accept"};
  return (error == EINVAL || error == ENOMEM) &&
         (call.starts_with("ibv_post_") || std::ranges::count(kCalls, call) != 0);
}

}  // namespace

std::string summary_of(std::string_view call, const Refusal& refusal) {
  const char* name = strerrorname_np(refusal.error);
  return fmt::format("{} failed with {}: {}", call, name != nullptr ? name : "?",
                     describe(refusal));
}

std::string explanation_of(std::string_view call, const Refusal& refusal) {
  const std::string_view advice = advice_for(refusal);
  return fmt::format("{}{}{}", summary_of(call, refusal),
                     advice.empty() ? "" : "\n  try: ", advice);
}

void keep_for_exit(const runtime::Log& log, std::string_view call, const Refusal& refusal) {
  // A fault rule's doing has been explained already.
  if (std::holds_alternative<refusal::FirmwareStatus>(refusal.reason)) return;
  if (!is_no_probe(call, refusal.error)) return;
  LastFailure& last = *last_failures.find_or_make([&] {
    auto made = std::make_unique<LastFailure>(log);
    on_exit(explain_at_exit, made.get());
    return made;
  });
  const std::unique_lock lock{last.lock, std::try_to_lock};
  if (!lock) return;
  last.refusal = refusal;
  last.call = call;
  last.time = now();
}

}  // namespace softhca::preload
