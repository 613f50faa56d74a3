#include "runtime/device/driver.hpp"

#include <cstring>
#include <thread>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/clock.hpp"

namespace softhca::runtime {
namespace {

std::string title_of(const Driver::Ticket& ticket) {
  return fmt::format("command {} ({:#04x}), token {}", ticket.code.name, ticket.code.opcode,
                     ticket.token);
}

}  // namespace

Driver::Driver(const adapter::Profile& profile, Log& log, Faults& faults)
    : timeout_{profile.command_timeout},
      log_{log},
      faults_{faults},
      system_{profile.device().ports, profile.algorithms},
      bring_up_{profile.default_algorithm, [this](const auto& command) { return run(command); }} {}

// ---- Commands ----

Result<Driver::Ticket> Driver::post(adapter::CommandCode code,
                                    std::optional<std::uint32_t> qp_ordinal) {
  std::unique_lock lock{slots_mutex_};
  const Ticket ticket{code, slots_.take(), now()};
  lock.unlock();

  const auto rule = faults_.judge_command(code.name, qp_ordinal);
  if (!rule) return ticket;
  if (rule->command_status != nullptr) return tl::unexpected{fail(ticket, *rule)};
  std::this_thread::sleep_for(std::min(rule->delay, timeout_));
  if (rule->delay < timeout_) return ticket;
  return tl::unexpected{time_out(ticket, *rule)};
}

void Driver::finish(const Ticket& ticket, const Refusal* refusal) {
  const std::scoped_lock lock{slots_mutex_};
  if (!late_answers_.empty()) collect_late_answers(now());
  slots_.answer(ticket.token);
  if (!log_.is_verbose()) return;
  const auto status =
      refusal != nullptr ? adapter::status_of(*refusal) : adapter::CommandStatus::kOk;
  log_.trace(fmt::format("{}: status {:#04x} {}, {}", title_of(ticket), static_cast<int>(status),
                         adapter::name_of(status), format_duration(now() - ticket.posted)));
}

Refusal Driver::fail(const Ticket& ticket, const adapter::FaultRule& rule) {
  const adapter::FirmwareStatus& status = *rule.command_status;
  const Refusal refusal{status.error,
                        refusal::FirmwareStatus{ticket.code.name, status.name, status.code}};
  finish(ticket, &refusal);
  log_.notice(fmt::format(
      "firmware command {} ({:#04x}) failed with status {:#04x} {}, so the call fails with {}\n"
      "  the status means: {}\n  cause: fault rule {}",
      ticket.code.name, ticket.code.opcode, status.code, status.name, strerrorname_np(status.error),
      status.meaning, quote_word(rule.text)));
  return refusal;
}

Refusal Driver::time_out(const Ticket& ticket, const adapter::FaultRule& rule) {
  const std::scoped_lock lock{slots_mutex_};
  slots_.abandon(ticket.token);
  if (rule.delay != Duration::max()) late_answers_.push_back({ticket, ticket.posted + rule.delay});
  log_.trace(fmt::format("{}: no status, {}", title_of(ticket), format_duration(timeout_)));
  log_.notice(fmt::format(
      "firmware command {} ({:#04x}) timed out: no status came within {}, so the call fails with "
      "EBUSY (-{})\n  cause: fault rule {}",
      ticket.code.name, ticket.code.opcode, format_duration(timeout_), EBUSY,
      quote_word(rule.text)));
  return {EBUSY, refusal::CommandTimeout{ticket.code.name}};
}

void Driver::collect_late_answers(Instant time) {
  std::erase_if(late_answers_, [&](const LateAnswer& late) {
    if (late.arrival > time) return false;
    if (!slots_.answer(late.ticket.token)) {
      log_.trace(title_of(late.ticket) + ": a late answer, which is ignored");
    }
    return true;
  });
}

// ---- Bring-up ----

Result<std::uint32_t> Driver::run(const adapter::SystemCommand& command) {
  return post(command.code).and_then([&](const Ticket& ticket) {
    const Result<std::uint32_t> reply = system_.run(command);
    finish(ticket, reply ? nullptr : &reply.error());
    return reply;
  });
}

void Driver::reset() {
  if (!system_.is_off()) log_.trace("resetting the adapter");
  system_.reset();
  bring_up_.forget();
  users_ = 0;
  attached_incarnation_ = incarnation_;
}

Result<std::uint32_t> Driver::attach() {
  const std::scoped_lock lock{lifetime_mutex_};
  if (users_ == 0 || attached_incarnation_ != incarnation_) {
    reset();
    SOFTHCA_TRY(bring_up_.up());
  }
  ++users_;
  return attached_incarnation_;
}

void Driver::detach(std::uint32_t incarnation) {
  const std::scoped_lock lock{lifetime_mutex_};
  if (incarnation == incarnation_ && --users_ == 0) bring_up_.down();
}

}  // namespace softhca::runtime
