#include "core/transport/responder/placement.hpp"

#include "core/transport/shard.hpp"
#include "core/wire/icrc.hpp"

namespace softhca::transport {
namespace {

using Fault = Rejection::Fault;

/// Programs read the network type of a datagram from `wc.sl`, where mlx5 adapters put it.
constexpr std::uint8_t kRoceV2Ipv6 = 1;
constexpr std::uint8_t kRoceV2Ipv4 = 2;

}  // namespace

Consequence consequence_of(Fault fault) {
  using enum Rejection::Fault;
  using wire::NakCode;
  switch (fault) {
    case kInvalidAccess:
      return {NakCode::kInvalidRequest, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR};
    case kAccess: return {NakCode::kRemoteAccess, IBV_WC_LOC_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR};
    case kReceiveTooSmall:
      return {NakCode::kInvalidRequest, IBV_WC_LOC_LEN_ERR, IBV_EVENT_QP_FATAL};
    case kBadReceive: return {NakCode::kRemoteOperation, IBV_WC_LOC_PROT_ERR, IBV_EVENT_QP_FATAL};
    case kNoSuchQueue:
      return {NakCode::kInvalidXrcRequest, IBV_WC_REM_INV_RD_REQ_ERR, IBV_EVENT_QP_REQ_ERR};
    default: return {NakCode::kInvalidRequest, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR};
  }
}

bool Placement::refuse(Fault fault, const Cause& cause) {
  rejection_ = {fault, cause};
  return false;
}

[[gnu::noinline]] bool Placement::refuse_receive(const ReceiveRequest& receive, Fault fault,
                                                 const Cause& cause) {
  if (!holds_receive_) hold(receive);
  return refuse(fault, cause);
}

[[gnu::noinline]] bool Placement::refuse_size(const ReceiveRequest& receive, std::uint64_t size) {
  return refuse_receive(receive, Fault::kReceiveTooSmall,
                        cause::ReceiveTooSmall{size, receive.length()});
}

bool Placement::refuse_access(Fault fault) { return refuse(fault, shard_.dma().cause()); }

bool Placement::refuse_word() {
  const bool is_misaligned = shard_.dma().cause().as<cause::MisalignedAtomic>().has_value();
  return refuse_access(is_misaligned ? Fault::kInvalidAccess : Fault::kAccess);
}

// ---- Sends and writes ----

void Placement::hold(const ReceiveRequest& receive) {
  holds_receive_ = true;
  held_ = receive;
  copy_sges(receive.sges().data(), receive.sge_count, sges_.data());
}

bool Placement::hold_receive() {
  if (!holds_receive_ && !target_.receives->empty()) hold(target_.receives->take());
  return holds_receive_;
}

[[gnu::noinline]] bool Placement::fill(const ReceiveRequest& receive, std::uint64_t offset,
                                       const Arrival& packet) {
  return fill(receive, offset, packet.payload);
}

bool Placement::fill(const ReceiveRequest& receive, std::uint64_t offset, Bytes data) {
  if (offset + data.size() > receive.length()) return refuse_size(receive, offset + data.size());
  return SgeList{receive.sges().data(), shard_.dma(), receiver_}.scatter(offset, data) ||
         refuse_receive(receive, Fault::kBadReceive, shard_.dma().cause());
}

/// The message ends its receive, so that needs no copy.
bool Placement::send_whole(const Arrival& packet, wire::Opcode opcode) {
  assert(!holds_receive_ && opcode.has(wire::kFirst) && opcode.has(wire::kLast));
  if (!target_.receives->can_take_quietly()) [[unlikely]]
    return send(packet);
  return send_into(target_.receives->take_quietly(), packet, opcode);
}

[[gnu::noinline, gnu::flatten]] bool Placement::send(const Arrival& packet) {
  if (!hold_receive()) return refuse(Fault::kNoReceive, cause::ReceiverNotReady{});
  return send_into(held_, packet, packet.header.opcode);
}

inline bool Placement::send_into(const ReceiveRequest& receive, const Arrival& packet,
                                 wire::Opcode opcode) {
  const wire::Header& header = packet.header;
  const std::uint64_t offset = opcode.has(wire::kFirst) ? 0 : placed_;
  const Bytes& data = packet.payload;
  const SgeList list{receive.sges().data(), shard_.dma(), receiver_};
  if (!list.scatter_cached(offset, data) && !fill(receive, offset, packet)) [[unlikely]]
    return false;
  if (!opcode.has(wire::kLast)) {
    placed_ = offset + data.size();
    return true;
  }

  Completion& completion = start_completion(receive.wr_id, IBV_WC_RECV, offset + data.size(),
                                            packet, opcode.has(wire::kImmediateHeader));
  if (opcode.has(wire::kInvalidateHeader)) [[unlikely]] {
    const auto done =
        shard_.keys().invalidate(Key{header.immediate}, target_.accessor, Invalidator::kPeer);
    if (!done) return refuse_receive(receive, Fault::kAccess, done.error());
    completion.wc.wc_flags = IBV_WC_WITH_INV;
    completion.wc.invalidated_rkey = header.immediate;
  }
  finish_completion(completion, header);
  return true;
}

bool Placement::datagram(const Arrival& packet) {
  if (!hold_receive()) return refuse(Fault::kNoReceive, cause::ReceiverNotReady{});
  const wire::Header& header = packet.header;
  const wire::infiniband::Receiver* infiniband = shard_.infiniband();
  const std::size_t wire_size =
      wire::packet_size(header.opcode, packet.payload.size()) + wire::kIcrcSize;
  const wire::RoutingHeader routing = infiniband != nullptr
                                          ? infiniband->routing_header(*packet.path, wire_size)
                                          : wire::make_routing_header(*packet.path, wire_size);
  const std::size_t size = routing.size() + packet.payload.size();
  if (size > held_.length()) return refuse_size(held_, size);
  if (!fill(held_, 0, routing) || !fill(held_, routing.size(), packet.payload)) return false;

  Completion& completion = start_completion(held_.wr_id, IBV_WC_RECV, size, packet,
                                            header.opcode.has(wire::kImmediateHeader));
  completion.wc.src_qp = header.source_qp.value();
  if (infiniband == nullptr) {
    completion.wc.wc_flags |= IBV_WC_GRH;
    completion.wc.sl = packet.path->destination.is_ipv4() ? kRoceV2Ipv4 : kRoceV2Ipv6;
  } else if (wire::infiniband::Receiver::has_routing_header(*packet.path)) {
    completion.wc.wc_flags |= IBV_WC_GRH;
  }
  finish_completion(completion, header);
  return true;
}

bool Placement::write(const Arrival& packet, wire::Opcode opcode) {
  const wire::Header& header = packet.header;
  const bool has_immediate = opcode.has(wire::kImmediateHeader);
  const bool is_last = opcode.has(wire::kLast);
  // The key comes in the first packet of a run, and only the last takes a receive.
  if (has_immediate && packet.is_run() && opcode.has(wire::kFirst) &&
      !shard_.dma().check(access_for(header, IBV_ACCESS_REMOTE_WRITE))) {
    return refuse_access();
  }
  if (has_immediate && !hold_receive()) return refuse(Fault::kNoReceive, cause::ReceiverNotReady{});
  const bool is_first = opcode.has(wire::kFirst);
  const Write whole =
      is_first ? Write{header.remote_address, header.remote_key, header.length} : write_;
  const std::uint64_t offset = is_first ? 0 : placed_;
  const std::uint64_t arrived = offset + packet.payload.size();
  if (is_last ? arrived != whole.length : arrived >= whole.length) [[unlikely]]
    return refuse(Fault::kInvalidAccess, cause::LengthMismatch{whole.length, arrived});
  if (!is_last) {
    write_ = whole;
    placed_ = arrived;
  }

  // All that remains is checked, so a write that would end out of bounds changes nothing.
  const Access rest{whole.key, IBV_ACCESS_REMOTE_WRITE, whole.address + offset,
                    whole.length - offset, target_.accessor};
  // The key and address of an empty write are ignored (InfiniBand C9-88).
  if (rest.length != 0) {
    Placer* placer = shard_.placer();
    const bool has_landed = placer != nullptr
                                ? placer->place(shard_.dma(), Access{rest}, packet.payload)
                                : shard_.dma().write(rest, 0, packet.payload);
    if (!has_landed) return refuse_access();
  }

  if (has_immediate) {
    finish_completion(
        start_completion(held_.wr_id, IBV_WC_RECV_RDMA_WITH_IMM, arrived, packet, true), header);
  } else if (is_last) {
    shard_.count_silent_write();
  }
  return true;
}

// ---- Requests that have a reply ----

bool Placement::execute(const Arrival& packet, std::uint64_t& found, WriteBack* write_back) {
  const wire::Header& header = packet.header;
  switch (header.opcode.kind()) {
    case wire::Kind::kAtomic: return atomic(header, found);
    case wire::Kind::kFlush: return flush(header, *write_back);
    // A read is checked again as each packet is sent, but later requests may have run by then.
    case wire::Kind::kRead: return read(access_for(header, IBV_ACCESS_REMOTE_READ), {});
    default: return atomic_write(packet);
  }
}

bool Placement::read(const Access& source, MutableBytes into, Copier* copier) {
  // The key and address of an empty read are ignored (InfiniBand C9-88).
  return source.length == 0 || shard_.dma().read(source, 0, into, copier) || refuse_access();
}

Access Placement::word_for(const wire::Header& request, std::uint32_t rights) const {
  return {request.remote_key, rights, request.remote_address, kWordSize, target_.accessor};
}

bool Placement::atomic(const wire::Header& header, std::uint64_t& found) {
  AtomicOperation operation{header.operand};
  if (header.opcode.operation() != wire::Operation::kFetchAdd) operation.compare = header.compare;
  return shard_.dma().apply(word_for(header, IBV_ACCESS_REMOTE_ATOMIC), operation, found) ||
         refuse_word();
}

[[gnu::noinline]] bool Placement::atomic_write(const Arrival& packet) {
  if (packet.header.length != kWordSize || packet.payload.size() != kWordSize) {
    return refuse(Fault::kInvalidAccess, cause::AtomicLength{packet.payload.size()});
  }
  return shard_.dma().write_word(word_for(packet.header, IBV_ACCESS_REMOTE_WRITE),
                                 packet.payload) ||
         refuse_word();
}

[[gnu::noinline]] bool Placement::flush(const wire::Header& header, WriteBack& write_back) {
  constexpr std::uint8_t kGlobal = 0x01;
  constexpr std::uint8_t kPersistent = 0x02;
  constexpr std::uint8_t kWholeRegion = 0x10;
  const std::uint32_t rights =
      ((header.flush_scope & kGlobal) != 0 ? kAccessFlushGlobal : 0) |
      ((header.flush_scope & kPersistent) != 0 ? kAccessFlushPersistent : 0);
  const Checked<Access> range =
      (header.flush_scope & kWholeRegion) != 0
          ? shard_.keys().access_to_all(header.remote_key, rights, target_.accessor)
          : access_for(header, rights);
  if (!range) return refuse(Fault::kAccess, range.error());

  // Earlier writes are globally visible already, since this processor made them.
  if ((rights & kAccessFlushPersistent) == 0) return shard_.dma().check(*range) || refuse_access();
  write_back.failure = {range->address, range->length};
  write_back.range = *range;
  return shard_.dma().locate(*range, write_back.extents) || refuse_access();
}

// ---- Completions ----

Completion& Placement::start_completion(std::uint64_t wr_id, ibv_wc_opcode opcode,
                                        std::uint32_t length, const Arrival& packet,
                                        bool has_immediate) {
  Completion& completion = target_.completions->next();
  completion.wc = {
      .wr_id = wr_id, .opcode = opcode, .byte_len = length, .qp_num = target_.accessor.qp.value()};
  if (has_immediate) {
    completion.wc.wc_flags = IBV_WC_WITH_IMM;
    completion.wc.imm_data = htobe32(packet.header.immediate);
  }
  if (shard_.infiniband() != nullptr) [[unlikely]] {
    if (packet.path != nullptr)
      wire::infiniband::Receiver::describe_sender(*packet.path, completion.wc);
  }
  return completion;
}

void Placement::finish_completion(Completion& completion, const wire::Header& header) {
  completion.queue = &target_.receives->post_limit();
  completion.slots = 1;
  holds_receive_ = false;
  if (!target_.completions->commit_quietly()) [[unlikely]]
    shard_.commit(*target_.completions, header.solicited);
}

void Placement::fail_receive(ibv_wc_status status, std::uint32_t vendor_err) {
  Completion& completion = start_completion(held_.wr_id, IBV_WC_RECV, 0, {}, false);
  completion.wc.status = status;
  completion.wc.vendor_err = vendor_err;
  finish_completion(completion, {.solicited = true});
}

void Placement::drop_receive() {
  if (holds_receive_) target_.receives->post_limit().release(1);
  holds_receive_ = false;
}

}  // namespace softhca::transport
