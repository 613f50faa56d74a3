// What a responder does about a request that it cannot execute, or that a fault rule fails.
#include "core/transport/diagnosis/diagnosis.hpp"
#include "core/transport/responder/responder.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {

bool Responder::passes_inspection(const Arrival& request) {
  return shard_.inspector() == nullptr || inspect(request);
}

[[gnu::cold, gnu::noinline]] bool Responder::inspect(const Arrival& request) {
  const wire::Opcode opcode = request.header.opcode;
  const bool takes_receive =
      opcode.has(opcode.kind() == wire::Kind::kSend ? wire::kFirst : wire::kImmediateHeader);
  // Where there is really no receive, there is nothing to fail or to hide.
  const bool has_receive = context_.service == wire::Service::kXrc || placement().holds_receive() ||
                           !target().receives->empty();
  if (!takes_receive || !has_receive) return true;
  const Gid& peer =
      context_.service == wire::Service::kUd ? request.path->source : context_.path.destination;
  const auto rejection = shard_.inspector()->judge_receive(peer, qp_.number(), opcode);
  if (!rejection) return true;
  if (rejection->fault != Rejection::Fault::kNoReceive) placement().hold_receive();
  return placement().refuse(rejection->fault, rejection->cause);
}

[[gnu::cold, gnu::noinline]] bool Responder::refuse() {
  refuse(placement().rejection());
  return false;
}

/// The lack of a receive is an error of InfiniBand's class B, which leaves the queue pair as it is.
/// The others are of classes A and C, which end it.
[[gnu::cold, gnu::noinline]] void Responder::refuse(const Rejection& rejection) {
  execution_.is_settled = false;
  if (rejection.fault != Rejection::Fault::kNoReceive) {
    has_sent_nak_ = true;
    sender_.refuse(rejection, execution_.expected);
    return transmit();
  }
  execution_.held.reset();
  context_.count(Counter::kOutOfBuffer);
  send_nak(wire::Syndrome::receiver_not_ready(context_.attributes.min_rnr_timer));
}

/// On an unreliable service the sender's faults only lose the message; the receiver's own are
/// fatal.
void Responder::drop_or_fail(const Arrival& request, const Rejection& rejection) {
  using enum Rejection::Fault;
  if (rejection.fault == kReceiveTooSmall || rejection.fault == kBadReceive) {
    return fail(rejection, &request);
  }
  context_.count(rejection.fault == kNoReceive ? Counter::kOutOfBuffer : Counter::kDroppedPackets);
  // Later on, a sender that outruns its receiver or a lost packet is part of the service.
  if (rejection.fault == kNoReceive) {
    if (execution_.message_count == 0) report_drop(request, cause::NoReceiveYet{});
  } else if (!rejection.cause.as<cause::OpcodeOutOfOrder>()) {
    report_drop(request, rejection.cause);
  }
}

/// A group may have members that only send, or that use other keys.
[[gnu::cold, gnu::noinline]] void Responder::report_drop(const Arrival& request,
                                                         const Cause& cause) {
  if (request.header.dest_qp == kMulticastQpn) return;
  Failure drop = failure_of_arrival(request, context_.port(), cause);
  if (context_.service == wire::Service::kUc) drop.peer_qp = context_.peer_qp;
  shard_.environment().report_drop(drop);
}

[[gnu::cold, gnu::noinline]] void Responder::fail(const Rejection& rejection,
                                                  const Arrival* request) {
  context_.count(Counter::kResponderErrors);
  const Consequence consequence = consequence_of(rejection.fault);
  Failure failure{.cause = rejection.cause};
  if (request != nullptr) failure = failure_of_arrival(*request, context_.port(), rejection.cause);
  if (placement().holds_receive()) {
    failure.status = consequence.status;
    failure.request = placement().held_receive();
    placement().fail_receive(consequence.status, rejection.cause.number());
  }
  const bool has_event = !failure.status || rejection.fault == Rejection::Fault::kAccess;
  if (has_event) failure.event = consequence.event;
  qp_.report(failure);
  qp_.fail(failure.cause, failure.event);
}

}  // namespace softhca::transport
