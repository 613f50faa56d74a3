#include "runtime/xrc/xrc_forwarding.hpp"

#include "core/errors/catalogue.hpp"
#include "core/ring/ring.hpp"
#include "os/write_back.hpp"
#include "runtime/xrc/xrc_calls.hpp"

namespace softhca::runtime {
namespace {

using transport::XrcOutcome;
using transport::XrcRequest;

static_assert(CallLines::kLongestMessage >
              transport::Ring::kRunBytes + sizeof(Ingress) + sizeof(XrcRequest));

XrcResponse report_of(const XrcOutcome& outcome) {
  if (outcome) return {.found = *outcome};
  const auto& [fault, cause] = outcome.error();
  return {0, cause.number(), static_cast<std::uint32_t>(fault), cause.words()};
}

/// A report that makes no sense counts as none.
XrcOutcome outcome_of(const XrcRequest& errand, const std::optional<XrcResponse>& report) {
  if (report && report->cause == 0) return report->found;
  if (!report || find_in_catalogue(report->cause) == nullptr) return no_such_queue(errand);
  return transport::reject(static_cast<transport::Rejection::Fault>(report->fault),
                           Cause{report->cause, report->facts});
}

std::optional<XrcRequest> take_errand(Bytes& request) {
  const auto is_boolean = [](const bool& flag) { return bytes_of(flag).front() <= 1; };
  const auto errand = take_front<XrcRequest>(request);
  const bool is_sound = errand && errand->piece <= transport::Ring::kRunBytes &&
                        is_boolean(errand->header.solicited) &&
                        is_boolean(errand->header.ack_requested);
  return is_sound ? errand : std::nullopt;
}

XrcOutcome run_errand(transport::Shard& shard, const XrcRequest& errand, Bytes payload,
                      MutableBytes fetched, transport::WriteBack& write_back) {
  const auto queue = shard.xrc_queues().find(errand.header.xrc_srq);
  if (queue == shard.xrc_queues().end()) return no_such_queue(errand);
  return queue->second->run(errand, payload, fetched, write_back);
}

}  // namespace

void XrcForwarding::set_remote(Qpn qp, bool is_remote) {
  const std::scoped_lock lock{remote_qps_mutex_};
  if (is_remote) {
    remote_qps_.insert(qp.value());
  } else {
    remote_qps_.erase(qp.value());
  }
}

Ingress XrcForwarding::ingress_of(Qpn qp) {
  const std::scoped_lock lock{remote_qps_mutex_};
  return remote_qps_.contains(qp.value()) ? port_.ingress_of_admitted() : Ingress{};
}

bool XrcForwarding::carry(const XrcRequest& errand, Bytes payload) {
  return lines_.call(
      adapter::block_of(Qpn{errand.header.xrc_srq}),
      compose(payload, XrcCall::kRequest, ingress_of(errand.header.dest_qp), errand),
      [this, errand](std::optional<Bytes> answer) { deliver_outcome(errand, answer); });
}

void XrcForwarding::deliver_outcome(const XrcRequest& errand, std::optional<Bytes> answer) {
  Bytes fetched = answer.value_or(Bytes{});
  const auto report = take_front<XrcResponse>(fetched);
  const Qpn qp = errand.header.dest_qp;
  adapter::LockedShard(platform_, adapter::shard_of(qp))
      ->deliver_xrc_outcome(qp, errand.ticket, outcome_of(errand, report), fetched);
}

void XrcForwarding::answer(CallLines::CallerId caller, Bytes request,
                           const CallLines::Reply& reply) {
  const auto ingress = take_front<Ingress>(request);
  const auto errand = take_errand(request);
  if (!ingress || !errand) return reply({0});

  CallLines::Message answer(sizeof(XrcResponse) + errand->piece);
  // The shard stays locked until the answer has left, or the program could poll the completion and
  // end first.
  std::optional<adapter::LockedShard> shard{std::in_place, platform_,
                                            adapter::shard_of(Qpn{errand->header.xrc_srq})};
  transport::WriteBack write_back;
  XrcOutcome outcome =
      port_.admits(*ingress, Gid{})
          ? run_errand(**shard, *errand, request, MutableBytes{answer}.subspan(sizeof(XrcResponse)),
                       write_back)
          : no_such_queue(*errand);
  if (outcome && !write_back.extents.empty()) {
    // A flush has no completion here, and its write-back blocks.
    shard.reset();
    outcome = outcome_of_flush(write_back, write_to_files(write_back.extents));
  }
  store_unaligned(answer.data(), report_of(outcome));
  reply(answer);

  const std::pair key{caller, errand->header.dest_qp.value()};
  if (errand->task == XrcRequest::Task::kAbandon ||
      (outcome && errand->task == XrcRequest::Task::kExecute &&
       errand->header.opcode.has(wire::kLast))) {
    unfinished_.erase(key);
  } else if (outcome && errand->task == XrcRequest::Task::kExecute) {
    unfinished_.insert_or_assign(key, *errand);
  }
}

adapter::LockedShard XrcForwarding::lock_shard_of(const XrcRequest& errand) {
  return {platform_, adapter::shard_of(Qpn{errand.header.xrc_srq})};
}

void XrcForwarding::on_caller_gone(CallLines::CallerId caller) {
  for (auto& [key, errand] : unfinished_) {
    if (key.first != caller) continue;
    errand.task = XrcRequest::Task::kAbandon;
    transport::WriteBack none;
    (void)run_errand(*lock_shard_of(errand), errand, {}, {}, none);
  }
  std::erase_if(unfinished_, [&](const auto& entry) { return entry.first.first == caller; });
}

}  // namespace softhca::runtime
