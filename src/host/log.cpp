#include "host/log.hpp"

#include <fcntl.h>

#include <fmt/format.h>

#include "base/catalogue.hpp"
#include "base/names.hpp"
#include "host/raw_call.hpp"

namespace softhca::host {
namespace {

constexpr std::uint64_t kExplainedPerCause = 3;
constexpr std::size_t kMostNotices = 100;

std::string headline_of(const transport::Failure& failure) {
  std::string text = fmt::format("QP {:#x}", failure.qp.value());
  if (failure.peer_qp != Qpn{}) {
    text += fmt::format(" (peer {}, QP {:#x})", failure.peer_address.to_string(),
                        failure.peer_qp.value());
  }
  if (const auto& request = failure.request; request && failure.status) {
    text += fmt::format(": {} of {} bytes, wr_id {:#x}, failed with {}",
                        request->opcode ? opcode_name(*request->opcode) : "receive",
                        request->length, request->wr_id, name_of(*failure.status));
  }
  if (failure.event) text += fmt::format(": event {}", name_of(*failure.event));
  return text;
}

}  // namespace

void Log::explain(const transport::Failure& failure) {
  if (verbosity_ == Verbosity::kQuiet) return;
  const std::scoped_lock lock{mutex_};
  if (++failures_[failure.cause.number()] > kExplainedPerCause) return;

  const CatalogueEntry* entry = find_in_catalogue(failure.cause.number());
  say(fmt::format("{}\n  cause {:#x}{}: {}\n  try: {}", headline_of(failure), entry->number,
                  failure.found_by_peer ? ", found by the peer" : "", describe(failure.cause),
                  entry->advice));
}

void Log::notice(const std::string& text) {
  if (verbosity_ == Verbosity::kQuiet) return;
  const std::scoped_lock lock{mutex_};
  if (notices_.size() < kMostNotices && notices_.insert(text).second) say(text);
}

void Log::tell(const std::string& text) const {
  if (verbosity_ != Verbosity::kQuiet) say(text);
}

void Log::trace(const std::string& text) const {
  if (is_verbose()) say(text);
}

void Log::summarise() {
  const std::scoped_lock lock{mutex_};
  for (const auto& [number, count] : std::exchange(failures_, {})) {
    if (count <= kExplainedPerCause) continue;
    say(fmt::format("{} more failures had cause {:#x} ({})", count - kExplainedPerCause, number,
                    find_in_catalogue(number)->name));
  }
}

/// One write for a whole message, so that those of several processes do not mix. The file is
/// opened each time: messages are rare, and a program may close descriptors that it does not know.
void Log::say(const std::string& text) const {
  const std::string line = fmt::format("softhca[{}]: {}\n", getpid(), text);
  const long file = file_.empty() ? -1
                                  : raw_call(SYS_openat, AT_FDCWD, file_.c_str(),
                                             O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  raw_call(SYS_write, file >= 0 ? file : STDERR_FILENO, line.data(), line.size());
  if (file >= 0) raw_call(SYS_close, file);
}

}  // namespace softhca::host
