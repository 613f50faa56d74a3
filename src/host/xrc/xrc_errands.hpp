#pragma once

#include "adapter/platform.hpp"
#include "host/xrc/call_lines.hpp"
#include "transport/xrc_router.hpp"

namespace softhca::host {

/// Carries XRC requests from the process that has the queue pair to the one that has the queue,
/// and runs those that others bring.
class XrcErrands final : public transport::XrcCourier {
 public:
  XrcErrands(adapter::Platform& platform, CallLines& lines) : platform_{platform}, lines_{lines} {}

  bool carry(const transport::XrcErrand& errand, Bytes payload) override;

  void answer(CallLines::CallerId caller, Bytes request, const CallLines::Reply& reply);
  /// Frees the receives that its unfinished messages hold.
  void on_caller_gone(CallLines::CallerId caller);

 private:
  void deliver_outcome(const transport::XrcErrand& errand, std::optional<Bytes> answer);
  adapter::LockedShard lock_shard_of(const transport::XrcErrand& errand);

  adapter::Platform& platform_;
  CallLines& lines_;
  /// The first packet of each unfinished message, by caller and QP number.
  std::map<std::pair<CallLines::CallerId, std::uint32_t>, transport::XrcErrand> unfinished_;
};

}  // namespace softhca::host
