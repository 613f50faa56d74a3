#include "runtime/xrc/xrc_forwarding.hpp"

#include "core/errors/catalogue.hpp"
#include "core/transport/ring/ring.hpp"
#include "os/after_unlock.hpp"
#include "runtime/xrc/xrc_calls.hpp"

namespace softhca::runtime {
namespace {

using transport::XrcOutcome;
using transport::XrcRequest;

static_assert(PeerChannel::kLongestBody >
              transport::Ring::kRunBytes + sizeof(Ingress) + sizeof(XrcRequest));

XrcResponse response_for(const XrcOutcome& outcome) {
  if (outcome) return {.found = *outcome};
  const auto& [fault, cause] = outcome.error();
  return {0, cause.number(), static_cast<std::uint32_t>(fault), cause.words()};
}

/// A response that makes no sense counts as none.
XrcOutcome outcome_of(const XrcRequest& request, const std::optional<XrcResponse>& response) {
  if (response && response->cause == 0) return response->found;
  if (!response || find_in_catalogue(response->cause) == nullptr) return no_such_queue(request);
  return transport::reject(static_cast<transport::Rejection::Fault>(response->fault),
                           Cause{response->cause, response->facts});
}

std::optional<XrcRequest> take_request(Bytes& call) {
  const auto request = take_front<XrcRequest>(call);
  return request && request->piece <= transport::Ring::kRunBytes ? request : std::nullopt;
}

XrcOutcome run_request(transport::Shard& shard, const XrcRequest& request, Bytes payload,
                       MutableBytes fetched, transport::WriteBack& write_back) {
  const auto queue = shard.xrc_queues().find(request.header.xrc_srq);
  if (queue == shard.xrc_queues().end()) return no_such_queue(request);
  return queue->second->run(request, payload, fetched, write_back);
}

Qpn queue_of(const XrcRequest& request) { return Qpn{request.header.xrc_srq}; }

}  // namespace

void XrcForwarding::set_ingress(Qpn qp, const Ingress& ingress) {
  const std::scoped_lock lock{mutex_};
  if (ingress.interface == Ingress::kWithinHost) {
    ingresses_.erase(qp);
  } else {
    ingresses_[qp] = ingress;
  }
}

/// The first call to a process connects to it, so calls leave once the shard is unlocked.
bool XrcForwarding::carry(const XrcRequest& request, Bytes payload) {
  std::unique_lock lock{mutex_};
  const auto found = ingresses_.find(request.header.dest_qp);
  const Ingress ingress = found != ingresses_.end() ? found->second : Ingress{};
  waiting_calls_.push_back({request, compose(payload, XrcCall::kRequest, ingress, request)});
  lock.unlock();
  AfterUnlock::run([this] { send_waiting_calls(); });
  return true;
}

void XrcForwarding::send_waiting_calls() {
  const std::scoped_lock in_order{sending_mutex_};
  std::unique_lock lock{mutex_};
  const std::vector<Call> calls = std::exchange(waiting_calls_, {});
  lock.unlock();
  for (const Call& call : calls) {
    const Rpc::Answer take = std::bind_front(&XrcForwarding::deliver_outcome, this, call.request);
    const bool is_sent = rpc_.call(adapter::block_of(queue_of(call.request)), call.message, take);
    if (!is_sent) take(std::nullopt);
  }
}

void XrcForwarding::deliver_outcome(const XrcRequest& request, std::optional<Bytes> answer) {
  Bytes fetched = answer.value_or(Bytes{});
  const auto response = take_front<XrcResponse>(fetched);
  const Qpn qp = request.header.dest_qp;
  owner_of(devices_, qp)
      ->lock_shard_of(qp)
      ->deliver_xrc_outcome(qp, request.ticket, outcome_of(request, response), fetched);
}

void XrcForwarding::answer(const PeerChannel& caller, Bytes call, const Rpc::Reply& reply) {
  const auto ingress = take_front<Ingress>(call);
  const auto request = take_request(call);
  Device* device = request ? owner_of(devices_, queue_of(*request)) : nullptr;
  if (!ingress || !request || device == nullptr ||
      ports_admitting(device->ports(), *ingress, Gid{}).empty()) {
    return reply({});
  }

  Rpc::Message answer(sizeof(XrcResponse) + request->piece);
  // The shard stays locked until the answer has left, or the program could poll the completion and
  // end first.
  transport::WriteBack write_back;
  XrcOutcome outcome;
  const auto respond = [&] {
    store_unaligned(answer.data(), response_for(outcome));
    reply(answer);
  };
  {
    const adapter::LockedShard shard = device->lock_shard_of(queue_of(*request));
    outcome = run_request(*shard, *request, call, MutableBytes{answer}.subspan(sizeof(XrcResponse)),
                          write_back);
    if (!outcome || write_back.extents.empty()) respond();
  }
  // A flush has no completion here, and its write-back blocks.
  if (outcome && !write_back.extents.empty()) {
    outcome = outcome_of_flush(write_back,
                               device->shard_of(queue_of(*request)).write_through(write_back));
    respond();
  }

  const std::pair key{&caller, request->header.dest_qp.value()};
  const bool has_executed = outcome && request->task == XrcRequest::Task::kExecute;
  if (has_executed && !request->header.opcode.has(wire::kLast)) {
    unfinished_.insert_or_assign(key, *request);
  } else if (has_executed || request->task == XrcRequest::Task::kAbandon) {
    unfinished_.erase(key);
  }
}

void XrcForwarding::on_caller_gone(const PeerChannel& caller) {
  for (auto& [key, request] : unfinished_) {
    if (key.first != &caller) continue;
    request.task = XrcRequest::Task::kAbandon;
    const Qpn queue = queue_of(request);
    transport::WriteBack none;
    (void)run_request(*owner_of(devices_, queue)->lock_shard_of(queue), request, {}, {}, none);
  }
  std::erase_if(unfinished_, [&](const auto& entry) { return entry.first.first == &caller; });
}

}  // namespace softhca::runtime
