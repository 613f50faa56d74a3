#include "transport/placement.hpp"

#include "transport/shard.hpp"
#include "wire/icrc.hpp"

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

bool Placement::hold_receive() {
  if (holds_receive_) return true;
  if (target_.receives->empty()) return false;
  const ReceiveRequest& request = target_.receives->take();
  holds_receive_ = true;
  wr_id_ = request.wr_id;
  buffer_count_ = 0;
  capacity_ = 0;
  for (const ibv_sge& buffer : request.buffers()) {
    buffers_[buffer_count_++] = buffer;
    capacity_ += buffer.length;
  }
  return true;
}

inline Executed<> Placement::fill_receive(Bytes data) {
  if (placed_ + data.size() > capacity_) [[unlikely]] {
    return reject(Fault::kReceiveTooSmall,
                  cause::ReceiveTooSmall{placed_ + data.size(), capacity_});
  }
  const BufferList buffers{{buffers_.data(), buffer_count_},
                           shard_.keys(),
                           {target_.receives->domain(), target_.accessor.qp}};
  SOFTHCA_TRY(or_reject(buffers.scatter(placed_, data), Fault::kBadReceive));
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
  const auto memory = locate(write_.key, write_.address + placed_, write_.length - placed_,
                             IBV_ACCESS_REMOTE_WRITE);
  SOFTHCA_TRY(memory);
  if (Placer* placer = shard_.placer(); placer != nullptr && *memory != nullptr) [[unlikely]] {
    SOFTHCA_TRY(or_reject(placer->place(*memory, packet.payload, header.opcode.has(wire::kLast)),
                          Fault::kAccess));
  } else if (*memory != nullptr) {
    SOFTHCA_TRY(or_reject(write_memory(*memory, packet.payload), Fault::kAccess));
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

Executed<std::uint8_t*> Placement::locate(Key key, std::uint64_t address, std::uint32_t length,
                                          std::uint32_t right) const {
  // The key and address of an empty read or write are ignored.
  if (length == 0) return nullptr;
  return or_reject(shard_.keys().translate(key, address, length, right, target_.accessor),
                   Fault::kAccess);
}

Executed<std::uint64_t*> Placement::locate_word(const wire::Header& header,
                                                std::uint32_t right) const {
  const Cause misaligned = cause::MisalignedAtomic{header.remote_address};
  if (header.remote_address % kWordSize != 0) return reject(Fault::kInvalidAccess, misaligned);
  const auto memory = locate(header.remote_key, header.remote_address, kWordSize, right);
  SOFTHCA_TRY(memory);
  // A region's address for peers need not have the alignment of its memory.
  if (reinterpret_cast<std::uintptr_t>(*memory) % kWordSize != 0) {
    return reject(Fault::kInvalidAccess, misaligned);
  }
  return reinterpret_cast<std::uint64_t*>(*memory);
}

Executed<std::uint64_t> Placement::atomic(const wire::Header& header) const {
  const auto word = locate_word(header, IBV_ACCESS_REMOTE_ATOMIC);
  SOFTHCA_TRY(word);
  std::uint64_t found = 0;
  const bool done = header.opcode.operation() == wire::Operation::kFetchAdd
                        ? guarded_fetch_add(*word, header.operand, found)
                        : guarded_compare_swap(*word, header.compare, header.operand, found);
  if (done) return found;
  return reject(Fault::kAccess,
                cause::MemoryUnmapped{reinterpret_cast<std::uintptr_t>(*word), kWordSize});
}

Executed<> Placement::atomic_write(const Arrival& packet) const {
  if (packet.header.length != kWordSize || packet.payload.size() != kWordSize) {
    return reject(Fault::kInvalidAccess, cause::AtomicLength{packet.payload.size()});
  }
  const auto word = locate_word(packet.header, IBV_ACCESS_REMOTE_WRITE);
  SOFTHCA_TRY(word);
  return or_reject(write_memory(reinterpret_cast<std::uint8_t*>(*word), packet.payload),
                   Fault::kAccess);
}

Executed<> Placement::flush(const wire::Header& header) const {
  constexpr std::uint8_t kGlobal = 0x01;
  constexpr std::uint8_t kPersistent = 0x02;
  constexpr std::uint8_t kWholeRegion = 0x10;
  const std::uint32_t rights =
      ((header.flush_scope & kGlobal) != 0 ? kAccessFlushGlobal : 0) |
      ((header.flush_scope & kPersistent) != 0 ? kAccessFlushPersistent : 0);
  const KeyTable& keys = shard_.keys();
  const Checked<MutableBytes> memory =
      (header.flush_scope & kWholeRegion) != 0
          ? keys.translate_whole(header.remote_key, rights, target_.accessor)
          : keys.translate(header.remote_key, header.remote_address, header.length, rights,
                           target_.accessor)
                .map([&](std::uint8_t* start) { return MutableBytes{start, header.length}; });
  SOFTHCA_TRY(or_reject(memory, Fault::kAccess));
  // Earlier writes are globally visible already, since this processor made them.
  if ((rights & kAccessFlushPersistent) == 0 || shard_.environment().persist(*memory)) return {};
  return reject(Fault::kAccess, cause::FlushFailed{header.remote_address, memory->size()});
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
  if (std::exchange(holds_receive_, false)) --target_.receives->occupancy().slots;
}

}  // namespace softhca::transport
