#include "core/transport/responder/placement.hpp"

#include "core/transport/shard.hpp"
#include "core/wire/icrc.hpp"

namespace softhca::transport {
namespace {

using Fault = Rejection::Fault;

constexpr std::uint32_t kWordSize = sizeof(std::uint64_t);

/// Programs read the network type of a datagram from `wc.sl`, where mlx5 adapters put it.
constexpr std::uint8_t kRoceV2Ipv6 = 1;
constexpr std::uint8_t kRoceV2Ipv4 = 2;

tl::unexpected<Rejection> no_receive() {
  return reject(Fault::kNoReceive, cause::ReceiverNotReady{});
}

Rejection rejection_of_word(const Cause& cause) {
  return {cause.as<cause::MisalignedAtomic>() ? Fault::kInvalidAccess : Fault::kAccess, cause};
}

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

Executed<std::uint64_t> Placement::execute(const Arrival& packet, WriteBack& write_back) {
  const wire::Header& header = packet.header;
  switch (header.opcode.kind()) {
    case wire::Kind::kAtomic: return atomic(header);
    case wire::Kind::kSend: SOFTHCA_TRY(send(packet)); break;
    case wire::Kind::kWrite: SOFTHCA_TRY(write(packet)); break;
    case wire::Kind::kFlush: SOFTHCA_TRY(flush(header, write_back)); break;
    // A read is checked again as each packet is sent, but later requests may have run by then.
    case wire::Kind::kRead:
      SOFTHCA_TRY(read(access_for(header, IBV_ACCESS_REMOTE_READ), {}));
      break;
    default: SOFTHCA_TRY(atomic_write(packet));
  }
  return 0;
}

bool Placement::write_whole(const Arrival& packet) {
  const wire::Header& header = packet.header;
  const std::size_t size = packet.payload.size();
  const bool has_immediate = header.opcode.has(wire::kImmediateHeader);
  if (size != header.length || (has_immediate && target_.receives->empty())) return false;
  const Access whole = access_for(header, IBV_ACCESS_REMOTE_WRITE);
  if (!shard_.dma().write(whole, 0, packet.payload)) return false;
  if (has_immediate) {
    complete_whole(IBV_WC_RECV_RDMA_WITH_IMM, packet);
  } else {
    shard_.count_silent_write();
  }
  return true;
}

bool Placement::send_whole(const Arrival& packet) {
  const ReceiveQueue& receives = *target_.receives;
  if (receives.empty() || receives.oldest().sge_count == 0) return false;
  const ibv_sge& sge = receives.oldest().sges().front();
  if (packet.payload.size() > sge.length) return false;
  const Access whole =
      access_to(sge, IBV_ACCESS_LOCAL_WRITE, {receives.domain(), target_.accessor.qp});
  if (!shard_.dma().write(whole, 0, packet.payload)) return false;
  complete_whole(IBV_WC_RECV, packet);
  return true;
}

inline void Placement::complete_whole(ibv_wc_opcode opcode, const Arrival& packet) {
  wr_id_ = target_.receives->take().wr_id;
  placed_ = packet.payload.size();
  start_completion(opcode, packet.header);
  finish_completion(packet.header.solicited);
}

bool Placement::hold_receive() {
  if (holds_receive_) return true;
  if (target_.receives->empty()) return false;
  const ReceiveRequest& request = target_.receives->take();
  holds_receive_ = true;
  wr_id_ = request.wr_id;
  sge_count_ = 0;
  capacity_ = 0;
  for (const ibv_sge& sge : request.sges()) {
    sges_[sge_count_++] = sge;
    capacity_ += sge.length;
  }
  return true;
}

inline Executed<> Placement::fill_receive(Bytes data) {
  if (placed_ + data.size() > capacity_) [[unlikely]] {
    return reject(Fault::kReceiveTooSmall,
                  cause::ReceiveTooSmall{placed_ + data.size(), capacity_});
  }
  const SgeList sges{
      {sges_.data(), sge_count_}, shard_.dma(), {target_.receives->domain(), target_.accessor.qp}};
  SOFTHCA_TRY(or_reject(sges.scatter(placed_, data), Fault::kBadReceive));
  placed_ += data.size();
  return {};
}

Executed<> Placement::send(const Arrival& packet) {
  const wire::Header& header = packet.header;
  if (header.opcode.has(wire::kFirst)) {
    if (!hold_receive()) return no_receive();
    placed_ = 0;
  }
  SOFTHCA_TRY(fill_receive(packet.payload));
  if (!header.opcode.has(wire::kLast)) return {};

  const bool invalidates = header.opcode.has(wire::kInvalidateHeader);
  if (invalidates) {
    SOFTHCA_TRY(or_reject(shard_.keys().invalidate(Key{header.immediate}, target_.accessor),
                          Fault::kAccess));
  }
  ibv_wc& wc = start_completion(IBV_WC_RECV, header);
  if (invalidates) {
    wc.wc_flags = IBV_WC_WITH_INV;
    wc.invalidated_rkey = header.immediate;
  }
  finish_completion(header.solicited);
  return {};
}

Executed<> Placement::datagram(const Arrival& packet) {
  if (!hold_receive()) return no_receive();
  const wire::Header& header = packet.header;
  const wire::RoutingHeader routing = wire::make_routing_header(
      *packet.path, wire::packet_size(header.opcode, packet.payload.size()) + wire::kIcrcSize);
  if (const std::size_t size = routing.size() + packet.payload.size(); size > capacity_) {
    return reject(Fault::kReceiveTooSmall, cause::ReceiveTooSmall{size, capacity_});
  }
  placed_ = 0;
  SOFTHCA_TRY(fill_receive(routing));
  SOFTHCA_TRY(fill_receive(packet.payload));

  ibv_wc& wc = start_completion(IBV_WC_RECV, header);
  wc.wc_flags |= IBV_WC_GRH;
  wc.src_qp = header.source_qp.value();
  wc.sl = packet.path->destination.is_ipv4() ? kRoceV2Ipv4 : kRoceV2Ipv6;
  finish_completion(header.solicited);
  return {};
}

Executed<> Placement::write(const Arrival& packet) {
  const wire::Header& header = packet.header;
  const bool has_immediate = header.opcode.has(wire::kImmediateHeader);
  if (has_immediate && !hold_receive()) return no_receive();
  if (header.opcode.has(wire::kFirst)) {
    write_ = {header.remote_address, header.remote_key, header.length};
    placed_ = 0;
  }

  const std::uint64_t arrived = placed_ + packet.payload.size();
  if (header.opcode.has(wire::kLast) ? arrived != write_.length : arrived >= write_.length) {
    return reject(Fault::kInvalidAccess, cause::LengthMismatch{write_.length, arrived});
  }
  // All that remains is checked, so a write that would end out of bounds changes nothing.
  const Access rest{write_.key, IBV_ACCESS_REMOTE_WRITE, write_.address + placed_,
                    write_.length - placed_, target_.accessor};
  // The key and address of an empty write are ignored (InfiniBand C9-88).
  if (rest.length != 0) {
    Placer* placer = shard_.placer();
    SOFTHCA_TRY(or_reject(placer != nullptr ? placer->place(shard_.dma(), rest, packet.payload)
                                            : shard_.dma().write(rest, 0, packet.payload),
                          Fault::kAccess));
  }
  placed_ = arrived;

  if (has_immediate) {
    start_completion(IBV_WC_RECV_RDMA_WITH_IMM, header);
    finish_completion(header.solicited);
  } else if (header.opcode.has(wire::kLast)) {
    shard_.count_silent_write();
  }
  return {};
}

Executed<> Placement::read(const Access& source, MutableBytes into, bool streams) const {
  // The key and address of an empty read are ignored (InfiniBand C9-88).
  if (source.length == 0) return {};
  return or_reject(shard_.dma().read(source, 0, into, streams), Fault::kAccess);
}

Access Placement::word_for(const wire::Header& request, std::uint32_t rights) const {
  return {request.remote_key, rights, request.remote_address, kWordSize, target_.accessor};
}

Executed<std::uint64_t> Placement::atomic(const wire::Header& header) const {
  AtomicOperation operation{header.operand};
  if (header.opcode.operation() != wire::Operation::kFetchAdd) operation.compare = header.compare;
  return shard_.dma()
      .apply(word_for(header, IBV_ACCESS_REMOTE_ATOMIC), operation)
      .map_error(rejection_of_word);
}

Executed<> Placement::atomic_write(const Arrival& packet) const {
  if (packet.header.length != kWordSize || packet.payload.size() != kWordSize) {
    return reject(Fault::kInvalidAccess, cause::AtomicLength{packet.payload.size()});
  }
  return shard_.dma()
      .write_word(word_for(packet.header, IBV_ACCESS_REMOTE_WRITE), packet.payload)
      .map_error(rejection_of_word);
}

Executed<> Placement::flush(const wire::Header& header, WriteBack& write_back) const {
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
  SOFTHCA_TRY(or_reject(range, Fault::kAccess));
  // Earlier writes are globally visible already, since this processor made them.
  if ((rights & kAccessFlushPersistent) == 0)
    return or_reject(shard_.dma().check(*range), Fault::kAccess);
  write_back.failure = {range->address, range->length};
  write_back.range = *range;
  return or_reject(shard_.dma().locate(*range, write_back.extents), Fault::kAccess);
}

ibv_wc& Placement::start_completion(ibv_wc_opcode opcode, const wire::Header& header) {
  ibv_wc& wc = target_.completions->next().wc;
  wc = {.wr_id = wr_id_,
        .opcode = opcode,
        .byte_len = static_cast<std::uint32_t>(placed_),
        .qp_num = target_.accessor.qp.value()};
  if (header.opcode.has(wire::kImmediateHeader)) {
    wc.wc_flags = IBV_WC_WITH_IMM;
    wc.imm_data = htobe32(header.immediate);
  }
  return wc;
}

void Placement::finish_completion(bool solicited) {
  Completion& completion = target_.completions->next();
  completion.queue = &target_.receives->occupancy();
  completion.slots = 1;
  holds_receive_ = false;
  shard_.publish(*target_.completions, solicited);
}

void Placement::fail_receive(ibv_wc_status status, std::uint32_t vendor_err) {
  ibv_wc& wc = start_completion(IBV_WC_RECV, {});
  wc.status = status;
  wc.vendor_err = vendor_err;
  wc.byte_len = 0;
  finish_completion(true);
}

void Placement::drop_receive() {
  if (holds_receive_) target_.receives->occupancy().release(1);
  holds_receive_ = false;
}

}  // namespace softhca::transport
