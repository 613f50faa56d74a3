#include "core/transport/xrc/xrc_queue.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {

XrcOutcome no_such_queue(const XrcRequest& request) {
  return reject(Rejection::Fault::kNoSuchQueue,
                cause::UnknownXrcQueue{request.header.xrc_srq, request.header.dest_qp.value()});
}

XrcOutcome execute(Placement& placement, const Arrival& packet, WriteBack& write_back) {
  std::uint64_t found = 0;
  if (!placement.execute(packet, found, &write_back)) return tl::unexpected{placement.rejection()};
  return found;
}

XrcOutcome outcome_of_flush(const WriteBack& write_back, bool is_written) {
  return is_written ? XrcOutcome{0} : reject(Rejection::Fault::kAccess, write_back.failure);
}

XrcQueue::XrcQueue(Shard& shard, const Config& config) : shard_{shard}, config_{config} {
  shard.xrc_queues().emplace(config.number.value(), this);
}

XrcQueue::~XrcQueue() {
  shard_.xrc_queues().erase(config_.number.value());
  config_.completions->purge(config_.receives->post_limit());
}

Target XrcQueue::target_for(Qpn qp) const {
  return {config_.receives, config_.completions, {config_.receives->domain(), qp}};
}

XrcOutcome XrcQueue::run(const XrcRequest& request, Bytes payload, MutableBytes fetched,
                         WriteBack& write_back) {
  if (request.domain != config_.domain) return no_such_queue(request);
  const wire::Header& header = request.header;
  if (request.task == XrcRequest::Task::kAbandon) {
    Message& message = message_from(header.dest_qp);
    if (message && message->holds_receive()) {
      message->fail_receive(IBV_WC_WR_FLUSH_ERR, cause::FlushedOnRequest::kNumber);
    }
    message.reset();
    return 0;
  }

  const Arrival packet{{header, payload}};
  Placement placement{shard_, target_for(header.dest_qp)};
  if (request.task == XrcRequest::Task::kExecute) {
    return is_placed(header.opcode.kind()) ? place(packet) : execute(placement, packet, write_back);
  }
  Access source = placement.access_for(header, IBV_ACCESS_REMOTE_READ);
  source.length = std::max<std::uint64_t>(source.length, fetched.size());
  if (!placement.read(source, fetched)) return tl::unexpected{placement.rejection()};
  return 0;
}

XrcQueue::Message& XrcQueue::message_from(Qpn qp) {
  Message* unused = nullptr;
  for (Message& message : messages_) {
    if (!message) {
      unused = &message;
    } else if (message->target().accessor.qp == qp) {
      return message;
    }
  }
  return unused != nullptr ? *unused : messages_.emplace_back();
}

XrcOutcome XrcQueue::place(const Arrival& packet) {
  const wire::Opcode opcode = packet.header.opcode;
  const Qpn qp = packet.header.dest_qp;
  Message& message = message_from(qp);
  // The queue pair has checked the order, but it may be in a process that has gone wrong.
  if (opcode.has(wire::kFirst) ? message.has_value() : !message || message->kind != opcode.kind()) {
    const Rejection disorder{Rejection::Fault::kInvalidRequest,
                             cause::OpcodeOutOfOrder{opcode.value()}};
    give_up(message, disorder, qp);
    return tl::unexpected{disorder};
  }
  if (!message) message.emplace(shard_, target_for(qp)).kind = opcode.kind();

  XrcOutcome done = 0;
  if (!message->place(packet, opcode)) done = tl::unexpected{message->rejection()};
  if (!done && done.error().fault != Rejection::Fault::kNoReceive) {
    give_up(message, done.error(), qp);
  } else if (opcode.has(done ? wire::kLast : wire::kFirst)) {
    message.reset();
  }
  return done;
}

void XrcQueue::give_up(Message& message, const Rejection& rejection, Qpn qp) {
  if (message && message->holds_receive()) {
    const ibv_wc_status status = consequence_of(rejection.fault).status;
    shard_.environment().report(
        {.status = status, .cause = rejection.cause, .qp = qp, .request = message->held_receive()});
    message->fail_receive(status, rejection.cause.number());
  }
  message.reset();
}

}  // namespace softhca::transport
