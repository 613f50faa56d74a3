#include "preload/instrument/unread_disconnects.hpp"

#include <algorithm>

#include "preload/common/process_runtime.hpp"

namespace softhca::preload {
namespace {

constexpr Duration kTimeToReadDisconnect = 3s;

bool has_unread_disconnect(const cm::Id& id, Instant now) {
  const cm::Connection* connection = id.connection();
  if (connection == nullptr || connection->state() != cm::State::kDreqReceived) return false;
  const auto is_disconnect = [](const auto& event) {
    return event->type == cm::EventType::kDisconnected;
  };
  return std::ranges::any_of(id.mailbox().waiting(), is_disconnect) &&
         now - connection->history().transitions().back().when >= kTimeToReadDisconnect;
}

}  // namespace

void look_for_unread_disconnects(check::Checker& checker, Instant now) {
  runtime::Runtime* runtime = find_process_runtime();
  if (runtime == nullptr) return;
  std::string found;
  runtime->connections().for_each_id([&](const cm::Id& id) {
    if (found.empty() && has_unread_disconnect(id, now)) found = id.describe();
  });
  if (found.empty()) return;
  checker.record([&](check::Records& records) {
    records.findings.add(
        check::Check::kUnreadDisconnect, {},
        "the peer of rdma_cm {} has gone, and for {} s the program has not read the DISCONNECTED "
        "event. No receive is flushed until it calls rdma_disconnect",
        found, kTimeToReadDisconnect / 1s);
  });
}

}  // namespace softhca::preload
