// The short way through the transport, for the usual message: a request of one packet and one
// buffer, in sequence, on an RC connection over a lossless link. It is what header prediction
// is to TCP.
//
// It makes every check that the general way makes, but handles no failure. Where anything is out
// of the ordinary it returns with nothing changed, and the general way finds out what and why.
#include "core/transport/shard.hpp"

namespace softhca::transport {

// ---- Sending ----

[[gnu::hot, gnu::flatten]] void Requester::transmit() {
  send_express();
  if (next_ != queue_.end()) send_with_care();
}

inline void Requester::send_express() {
  if (!qp_.is_express() || next_ != started_ || pause_ != Pause::kNone ||
      !window_->has_room(queue_.end() - next_)) {
    return;
  }
  const Psn first_psn = next_psn();
  std::uint32_t count = 0;
  for (const std::uint32_t waiting = queue_.end() - next_; count != waiting; ++count) {
    if (!send_whole(queue_[next_ + count], first_psn + count)) break;
  }
  if (count == 0) return;

  started_ = next_ += count;
  ever_sent_ += count;
  window_->set_in_flight(ever_sent_);
  shard_.counters()[Counter::kSentPackets] += count;
  if (!timer_.is_running()) [[unlikely]]
    start_ack_timer();
}

inline bool Requester::send_whole(SendRequest& request, Psn psn) {
  const Verb& verb = request.verb();
  if (request.length > connection_.mtu || request.has(IBV_SEND_FENCE)) return false;
  const bool is_inline = verb.carries_data() && request.has(IBV_SEND_INLINE);
  if (!is_inline && request.buffer_count != 1) return false;
  Access buffer;
  Payload payload;
  if (is_inline) {
    payload = Payload{{request.inline_data(), request.length}};
  } else if (verb.carries_data()) {
    buffer = first_buffer_of(request, 0);
    payload = {shard_.dma(), buffer};
  } else if (!may_fetch_whole(request)) {
    return false;
  }

  const wire::Header header{.opcode = {wire::Service::kRc, verb.only},
                            .solicited = request.solicits(),
                            .ack_requested = true,
                            .dest_qp = connection_.peer_qp,
                            .psn = psn,
                            .remote_key = request.remote.key,
                            .remote_address = request.remote.address,
                            .length = static_cast<std::uint32_t>(request.length),
                            .immediate = request.immediate,
                            .operand = request.remote.operand,
                            .compare = request.remote.compare};
  if (!connection_.link->send(connection_.path, header, payload, connection_.mtu)) return false;
  request.first_psn = psn;
  request.packets = 1;
  request.piece_bits = 0;
  replies_awaited_ += verb.expects_reply() ? 1 : 0;
  shard_.counters()[Counter::kSentBytes] += payload.size();
  return true;
}

inline bool Requester::may_fetch_whole(const SendRequest& request) const {
  const wire::Kind kind = request.verb().kind;
  return (kind == wire::Kind::kRead ||
          (kind == wire::Kind::kAtomic && request.length == sizeof(std::uint64_t))) &&
         replies_awaited_ < qp_.attributes().max_rd_atomic &&
         shard_.dma().check(first_buffer_of(request, IBV_ACCESS_LOCAL_WRITE));
}

inline Access Requester::first_buffer_of(const SendRequest& request, std::uint32_t rights) const {
  return access_to(request.buffers().front(), rights, connection_.self);
}

// ---- Receiving ----

inline bool Requester::receive_express(const Arrival& response) {
  const wire::Header& header = response.header;
  const std::uint32_t packets = header.psn.since(unacked_) + 1;
  if (packets > window_->in_flight()) return false;
  const bool is_taken =
      header.opcode.operation() == wire::Operation::kAcknowledge
          ? header.syndrome.type() == wire::Syndrome::Type::kAck && replies_awaited_ == 0
          : packets == 1 && place_whole_reply(response);
  if (!is_taken) return false;
  advance(packets);
  if (next_ != queue_.end()) qp_.transmit();
  return true;
}

inline bool Requester::place_whole_reply(const Arrival& reply) {
  using enum wire::Operation;
  const SendRequest& request = queue_.oldest();
  const bool is_atomic = request.verb().kind == wire::Kind::kAtomic;
  const Bytes data = is_atomic ? bytes_of(reply.header.operand) : reply.payload;
  if (!(is_atomic ? reply.payload.empty() : request.verb().kind == wire::Kind::kRead) ||
      reply.header.opcode.operation() != (is_atomic ? kAtomicAcknowledge : kReadResponseOnly) ||
      data.size() != request.length || request.buffer_count != 1) {
    return false;
  }
  if (!shard_.dma().write(first_buffer_of(request, IBV_ACCESS_LOCAL_WRITE), 0, data)) return false;
  --replies_awaited_;
  return true;
}

inline bool Placement::write_whole(const Arrival& packet) {
  const wire::Header& header = packet.header;
  const std::size_t size = packet.payload.size();
  const bool has_immediate = header.opcode.has(wire::kImmediateHeader);
  if (size != header.length || (has_immediate && target_.receives->empty())) return false;
  if (!shard_.dma().write(access_for(header, IBV_ACCESS_REMOTE_WRITE), 0, packet.payload)) {
    return false;
  }
  if (has_immediate) {
    complete_whole(IBV_WC_RECV_RDMA_WITH_IMM, packet);
  } else {
    shard_.count_silent_write();
  }
  return true;
}

inline bool Placement::send_whole(const Arrival& packet) {
  const ReceiveQueue& receives = *target_.receives;
  if (receives.empty() || receives.oldest().buffer_count == 0) return false;
  const ibv_sge& buffer = receives.oldest().buffers().front();
  if (packet.payload.size() > buffer.length) return false;
  const Accessor who{receives.domain(), target_.accessor.qp};
  if (!shard_.dma().write(access_to(buffer, IBV_ACCESS_LOCAL_WRITE, who), 0, packet.payload)) {
    return false;
  }
  complete_whole(IBV_WC_RECV, packet);
  return true;
}

inline void Placement::complete_whole(ibv_wc_opcode opcode, const Arrival& packet) {
  wr_id_ = target_.receives->take().wr_id;
  placed_ = packet.payload.size();
  start_completion(opcode, packet.header);
  finish_completion(packet.header.solicited);
}

inline bool Responder::receive_express(const Arrival& request) {
  using enum wire::Operation;
  const wire::Header& header = request.header;
  if (header.psn != expected_ || in_progress_ != wire::Kind::kInvalid || fatal_ || held_ ||
      placement_.holds_receive()) {
    return false;
  }
  switch (header.opcode.operation()) {
    case kSendOnly:
    case kSendOnlyImmediate:
      if (!placement_.send_whole(request)) return false;
      break;
    case kWriteOnly:
    case kWriteOnlyImmediate:
      if ((qp_.attributes().qp_access_flags & IBV_ACCESS_REMOTE_WRITE) == 0 ||
          !placement_.write_whole(request)) {
        return false;
      }
      break;
    case kReadRequest:
    case kFetchAdd:
    case kCompareSwap: return answer_whole(header);
    default: return false;
  }
  expected_ += 1;
  ++message_count_;
  acknowledge_placed(header);
  return true;
}

inline bool Responder::answer_whole(const wire::Header& request) {
  using enum wire::Operation;
  const bool is_read = request.opcode.operation() == kReadRequest;
  const std::uint32_t right = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
  if ((qp_.attributes().qp_access_flags & right) == 0 || !replies_.is_idle() ||
      !replies_.has_room()) {
    return false;
  }
  wire::Header header =
      connection_.header(is_read ? kReadResponseOnly : kAtomicAcknowledge, request.psn);
  const Access source = placement_.access_for(request, right);
  Payload payload;
  if (is_read) {
    if (request.length > connection_.mtu || !shard_.dma().check(source)) return false;
    payload = {shard_.dma(), source};
  } else {
    const Executed<std::uint64_t> found = placement_.atomic(request);
    if (!found) return false;
    header.operand = *found;
  }

  Reply& reply = add_reply(request, header.operand);
  header.message_count = reply.message_count;
  if (connection_.link->send(connection_.path, header, payload, connection_.mtu)) {
    replies_.settle(reply);
    ++shard_.counters()[Counter::kSentPackets];
    shard_.counters()[Counter::kSentBytes] += payload.size();
  }
  answer_now();
  return true;
}

[[gnu::hot]] void Responder::acknowledge() {
  const bool is_plain = due_ == wire::Syndrome{} && signals_ == 0 && !held_ && !fatal_ &&
                        replies_.is_idle() && connection_.service == wire::Service::kRc;
  if (!is_plain ||
      !connection_.link->acknowledge(
          connection_.path, {connection_.peer_qp, last_placed_, message_count_}, connection_.mtu)) {
    return transmit();
  }
  due_.reset();
  ++shard_.counters()[Counter::kSentPackets];
}

inline bool QueuePair::is_express() const {
  return state() == IBV_QPS_RTS && type_ == IBV_QPT_RC && !governor_ && shard_.is_undisturbed();
}

inline bool QueuePair::receive_express(const Arrival& packet) {
  const wire::Header& header = packet.header;
  if (!is_express() || header.opcode.service() != wire::Service::kRc ||
      header.partition_key != wire::kDefaultPartitionKey || !is_from_peer(packet) ||
      packet.path->ecn() == wire::Ecn::kMarked || packet.payload.size() > connection_.mtu ||
      packet.is_run()) {
    return false;
  }
  return header.opcode.is_request() ? responder_.receive_express(packet)
                                    : requester_.receive_express(packet);
}

[[gnu::hot, gnu::flatten]] void Shard::deliver(const Arrival& packet) {
  QueuePair* qp = find(packet.header.dest_qp);
  if (qp == nullptr || !qp->receive_express(packet)) return deliver_with_care(packet);
  ++counters_[Counter::kReceivedPackets];
  counters_[Counter::kReceivedBytes] += packet.payload.size();
}

}  // namespace softhca::transport
