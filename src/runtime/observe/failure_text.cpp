#include "runtime/observe/failure_text.hpp"

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "core/errors/catalogue.hpp"
#include "core/errors/causes.hpp"
#include "core/errors/names.hpp"

namespace softhca::runtime {
namespace {

std::string headline_of(const transport::Failure& failure) {
  std::string text = fmt::format("QP {:#x}", failure.qp.value());
  if (failure.peer_qp != Qpn{}) {
    text += fmt::format(" (peer {}, QP {:#x})", failure.peer_address.to_string(),
                        failure.peer_qp.value());
  }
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

bool may_have_caused(const adapter::FaultRule& rule, const transport::Failure& failure) {
  using enum adapter::FaultAction;
  switch (failure.cause.number()) {
    case cause::InjectedCompletion::kNumber:
      return rule.action == kComplete && rule.completion_status == failure.status;
    case cause::InjectedQpError::kNumber: return rule.action == kQpError;
    case cause::DeviceFailed::kNumber:
      return rule.action == kFatal || rule.action == kDeviceRemoval;
    default:
      return failure.status == IBV_WC_RETRY_EXC_ERR &&
             (rule.acts_on_packets() || rule.action == kPortDown);
  }
}

}  // namespace

std::string rules_behind(const transport::Failure& failure,
                         std::span<const adapter::FaultPlan::Entry> rules) {
  std::string text;
  for (const auto& entry : rules) {
    if (entry.fired == 0 || !may_have_caused(entry.rule, failure)) continue;
    text += fmt::format("{}fault rule {} has fired {}", text.empty() ? "" : "; ",
                        quote_word(entry.rule.text),
                        entry.fired == 1 ? "once" : fmt::format("{} times", entry.fired));
  }
  return text;
}

std::string explanation_of(const transport::Failure& failure, std::string_view known) {
  std::string text = headline_of(failure);
  if (failure.request && failure.status != IBV_WC_WR_FLUSH_ERR) {
    const std::string addresses = addresses_of(*failure.request);
    if (!addresses.empty()) text += "\n  request: " + addresses;
  }
  const std::uint32_t number = failure.cause.number();
  text += fmt::format("\n  cause {}{}: {}", cause_title(number),
                      failure.found_by_peer ? ", found by the peer" : "", describe(failure.cause));
  if (!known.empty()) text += fmt::format("\n  note: {}", known);
  return text + fmt::format("\n  try: {}", find_in_catalogue(number)->advice);
}

}  // namespace softhca::runtime
