#include "runtime/observe/failure_text.hpp"

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "core/errors/catalogue.hpp"
#include "core/errors/causes.hpp"
#include "core/errors/names.hpp"
#include "core/errors/path_causes.hpp"

namespace softhca::runtime {
namespace {

std::string headline_of(const transport::Failure& failure) {
  std::string text = fmt::format("QP {:#x}", failure.qp.value());
  if (failure.peer_qp != Qpn{}) {
    text += fmt::format(" (peer {}, QP {:#x})", failure.peer_address.to_string(),
                        failure.peer_qp.value());
  }
  if (!failure.request && !failure.event) return text + ": a message for it was dropped";
  if (const auto& request = failure.request) {
    text += fmt::format(": {} of {} bytes, wr_id {:#x}, ",
                        request->opcode ? opcode_name(*request->opcode) : "receive",
                        request->length, request->wr_id);
    text += failure.status ? fmt::format("failed with {} (status {})", name_of(*failure.status),
                                         static_cast<int>(*failure.status))
                           : "is waiting";
  }
  if (failure.event) text += fmt::format(": event {}", name_of(*failure.event));
  return text;
}

std::string addresses_of(const transport::Failure::Request& request) {
  std::string text;
  if (const auto& buffer = request.sge) {
    text = fmt::format("{} {:#x}, lkey {:#x}",
                       buffer->length == request.length ? "buffer" : "first buffer", buffer->addr,
                       buffer->lkey);
  }
  if (const auto& target = request.target) {
    text += fmt::format("{}remote address {:#x}, rkey {:#x}", text.empty() ? "" : "; ",
                        target->addr, target->lkey);
  }
  return text;
}

std::string path_line(const HostFacts& facts, const Gid& peer) {
  if (peer == Gid{}) return "\n  path: at " + facts.own_end;
  return fmt::format("\n  path: between {} and {}", facts.own_end, peer.to_string());
}

std::string last_lines(const HostFacts& facts, std::string_view advice) {
  return fmt::format("{}{}\n  try: {}", facts.note.empty() ? "" : "\n  note: ", facts.note, advice);
}

/// UCX reads address 0 with a key that only its mlx5 transports can make, and has 0xff without one.
bool is_strong_fence_of_ucx(const transport::Failure& failure) {
  constexpr std::uint32_t kNoFlushKey = 0xff;
  if (const auto unknown = failure.cause.as<cause::UnknownKey>()) {
    return unknown->key == kNoFlushKey && unknown->address == 0;
  }
  const auto& request = failure.request;
  return failure.status == IBV_WC_REM_ACCESS_ERR && request && request->target &&
         request->target->lkey == kNoFlushKey && request->target->addr == 0;
}

std::string_view advice_about(const transport::Failure& failure, const HostFacts& facts) {
  if (facts.explains_silence && failure.cause.as<cause::NoAnswer>()) {
    return "The note has the likely reason. A QP outlasts a loss that ends before its retries do, "
           "so raise retry_cnt or timeout, or connect again.";
  }
  if (failure.had_answered &&
      (failure.cause.as<cause::PeerProcessGone>() || failure.cause.as<cause::PortClosed>())) {
    return "The peer had answered before, so the connection was set up rightly. Its process has "
           "exited or been killed since, and its own output may say why.";
  }
  if (is_strong_fence_of_ucx(failure)) {
    return "Set UCX_FENCE_MODE=weak. Key 0xff at address 0 is the strong fence of UCX 1.16 and "
           "later, which fails on every adapter that lacks mlx5's DEVX.";
  }
  return find_in_catalogue(failure.cause.number())->advice;
}

bool may_cause_silence(const adapter::FaultRule& rule) {
  using enum adapter::FaultAction;
  const bool is_harmless = rule.action == kBitFlip || rule.action == kDuplicate;
  return (rule.acts_on_packets() && !is_harmless) || rule.cuts_traffic();
}

bool may_have_caused(const adapter::FaultRule& rule, const transport::Failure& failure) {
  using enum adapter::FaultAction;
  switch (failure.cause.number()) {
    case cause::InjectedCompletion::kNumber:
      return rule.action == kComplete && rule.completion_status == failure.status;
    case cause::InjectedQpError::kNumber: return rule.action == kQpError;
    case cause::InjectedCqError::kNumber: return rule.action == kCqError;
    case cause::InjectedReceiveError::kNumber: return rule.action == kReceiveError;
    case cause::ReceiverNotReady::kNumber:
    case cause::SlowRnrTimer::kNumber:
    case cause::ReceiverStalled::kNumber: return rule.action == kRnr;
    case cause::DeviceFailed::kNumber: return rule.fails_device();
    default: return failure.status == IBV_WC_RETRY_EXC_ERR && may_cause_silence(rule);
  }
}

std::string name_fired_rules(std::span<const adapter::FaultPlan::Entry> rules,
                             const auto& is_suspect) {
  std::string text;
  for (const auto& entry : rules) {
    if (entry.fired == 0 || !is_suspect(entry.rule)) continue;
    text += fmt::format("{}fault rule {} has fired {}", text.empty() ? "" : "; ",
                        quote_word(entry.rule.text), times(entry.fired));
  }
  return text;
}

}  // namespace

std::string times(std::uint64_t count) {
  return count == 1 ? "once" : fmt::format("{} times", count);
}

std::string rules_behind(const transport::Failure& failure,
                         std::span<const adapter::FaultPlan::Entry> rules) {
  return name_fired_rules(rules, [&](const auto& rule) { return may_have_caused(rule, failure); });
}

std::string rules_behind_silence(std::span<const adapter::FaultPlan::Entry> rules) {
  return name_fired_rules(rules, may_cause_silence);
}

std::string explanation_of(const transport::Failure& failure, const HostFacts& facts) {
  // The earlier error has been explained with the path, and with advice that is of more use.
  const bool is_sequel = failure.cause.as<cause::FlushedAfterError>().has_value();
  std::string text = headline_of(failure);
  if (!is_sequel) text += path_line(facts, failure.peer_address);
  if (failure.request && failure.status != IBV_WC_WR_FLUSH_ERR) {
    const std::string addresses = addresses_of(*failure.request);
    if (!addresses.empty()) text += "\n  request: " + addresses;
  }
  const std::uint32_t number = failure.cause.number();
  text += fmt::format("\n  cause {}{}: {}", cause_title(number),
                      failure.found_by_peer ? ", found by the peer" : "", describe(failure.cause));
  return is_sequel ? text : text + last_lines(facts, advice_about(failure, facts));
}

std::string explanation_of_path(const Gid& destination, const Cause& cause,
                                const HostFacts& facts) {
  return fmt::format("{} (cause {}){}{}", describe(cause), cause_title(cause.number()),
                     path_line(facts, destination),
                     last_lines(facts, find_in_catalogue(cause.number())->advice));
}

std::string explanation_of_loss(const Gid& destination, const Cause& cause,
                                const HostFacts& facts) {
  return "packets cannot arrive: " + explanation_of_path(destination, cause, facts);
}

}  // namespace softhca::runtime
