#include "core/transport/xrc/xrc_queue.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {

XrcOutcome no_such_queue(const XrcRequest& errand) {
  return reject(Rejection::Fault::kNoSuchQueue,
                cause::UnknownXrcQueue{errand.header.xrc_srq, errand.header.dest_qp.value()});
}

XrcQueue::XrcQueue(Shard& shard, const Config& config) : shard_{shard}, config_{config} {
  shard.xrc_queues().emplace(config.number.value(), this);
}

XrcQueue::~XrcQueue() {
  shard_.xrc_queues().erase(config_.number.value());
  config_.completions->purge(config_.receives->occupancy());
}

Target XrcQueue::target_for(Qpn qp) const {
  return {config_.receives, config_.completions, {config_.receives->domain(), qp}};
}

XrcOutcome XrcQueue::run(const XrcRequest& errand, Bytes payload, MutableBytes fetched) {
  if (errand.domain != config_.domain) return no_such_queue(errand);
  const wire::Header& header = errand.header;
  const auto with_no_value = [](const Executed<>& done) {
    return done.map([] { return std::uint64_t{0}; });
  };

  if (errand.task == XrcRequest::Task::kAbandon) {
    Message& message = message_from(header.dest_qp);
    if (message && message->holds_receive()) {
      message->fail_receive(IBV_WC_WR_FLUSH_ERR, cause::FlushedOnRequest::kNumber);
    }
    message.reset();
    return 0;
  }

  const Arrival packet{{header, payload}};
  const wire::Kind kind = header.opcode.kind();
  if (errand.task == XrcRequest::Task::kExecute &&
      (kind == wire::Kind::kSend || kind == wire::Kind::kWrite)) {
    return with_no_value(place(packet));
  }

  const Placement placement{shard_, target_for(header.dest_qp)};
  if (errand.task == XrcRequest::Task::kRead || kind == wire::Kind::kRead) {
    Access source = placement.access_for(header, IBV_ACCESS_REMOTE_READ);
    source.length = std::max<std::uint64_t>(source.length, fetched.size());
    return with_no_value(placement.read(source, fetched));
  }
  if (kind == wire::Kind::kAtomic) return placement.atomic(header);
  return with_no_value(kind == wire::Kind::kFlush ? placement.flush(header)
                                                  : placement.atomic_write(packet));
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

Executed<> XrcQueue::place(const Arrival& packet) {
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

  auto done = opcode.kind() == wire::Kind::kSend ? message->send(packet) : message->write(packet);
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
