#include "preload/instrument/unanswered_disconnects.hpp"

#include <algorithm>
#include <utility>

#include "preload/common/process_runtime.hpp"

namespace softhca::preload {
namespace {

constexpr Duration kTimeToAnswerDisconnect = 3s;

std::string describe_unanswered(const cm::Id& id) {
  const bool is_unread = std::ranges::any_of(id.mailbox().waiting(), [](const auto& event) {
    return event->type == cm::EventType::kDisconnected;
  });
  return fmt::format(
      "the peer of rdma_cm {} went {} s ago, and no receive is flushed until the program calls "
      "rdma_disconnect. {}",
      id.describe(), kTimeToAnswerDisconnect / 1s,
      is_unread
          ? "It has not read the DISCONNECTED event: watch the event channel as well as the CQ"
          : "It has read the DISCONNECTED event");
}

}  // namespace

void UnansweredDisconnects::look(check::Checker& checker, Instant now) {
  runtime::Runtime* runtime = find_process_runtime();
  if (runtime == nullptr) return;
  const Instant start = std::exchange(reviewed_until_, now - kTimeToAnswerDisconnect);
  runtime->connections().for_each_id([&](const cm::Id& id) {
    const cm::Connection* connection = id.connection();
    if (connection == nullptr || connection->state() != cm::State::kDreqReceived) return;
    const Instant since = connection->history().transitions().back().when;
    if (since <= start || since > reviewed_until_) return;
    checker.record([&](check::Records& records) {
      records.findings.add(
          {.check = check::Check::kUnansweredDisconnect, .what = describe_unanswered(id)});
    });
  });
}

}  // namespace softhca::preload
