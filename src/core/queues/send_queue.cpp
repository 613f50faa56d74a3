#include "core/queues/send_queue.hpp"

namespace softhca::transport {
namespace {

std::uint8_t service_bit_of(ibv_qp_type type) {
  if (type == IBV_QPT_UD) return Verb::kUd;
  return type == IBV_QPT_UC ? Verb::kUc : Verb::kReliable;
}

std::uint32_t opcodes_of(ibv_qp_type type) {
  std::uint32_t opcodes = 0;
  for (std::uint32_t opcode = 0; opcode < kVerbs.size(); ++opcode) {
    if ((kVerbs[opcode].services & service_bit_of(type)) != 0) opcodes |= 1U << opcode;
  }
  return opcodes;
}

std::optional<refusal::BadValue> copy_binding(const ibv_send_wr& wr, SendRequest& request,
                                              bool updates_rkey) {
  const ibv_mw_bind_info& info = wr.bind_mw.bind_info;
  if (wr.bind_mw.mw == nullptr) return refusal::BadValue{"bind_mw.mw", 0, "a bind needs a window"};
  if (info.mr == nullptr && info.length != 0) {
    return refusal::BadValue{"bind_info.mr", 0, "only a bind of length 0 needs no region"};
  }
  request.binding = {.window = Key{Key{wr.bind_mw.mw->rkey}.index(), Key{wr.bind_mw.rkey}.tag()},
                     .region = Key{info.mr != nullptr ? info.mr->rkey : 0},
                     .address = info.addr,
                     .length = info.length,
                     .access = info.mw_access_flags};
  if (updates_rkey && wr.bind_mw.mw->type == IBV_MW_TYPE_2 &&
      (wr.send_flags & kSendKeepsRkey) == 0) {
    wr.bind_mw.mw->rkey = request.binding.window.value();
  }
  return std::nullopt;
}

}  // namespace

SendQueue::SendQueue(ibv_qp_type type, const ibv_qp_cap& capacities, bool signals_all,
                     const SendRules& rules)
    : ring_{capacities.max_send_wr, std::max<std::size_t>(capacities.max_send_sge * sizeof(ibv_sge),
                                                          capacities.max_inline_data)},
      capacity_{capacities.max_send_wr},
      max_sges_{capacities.max_send_sge},
      max_inline_{capacities.max_inline_data},
      type_{type},
      opcodes_{opcodes_of(type) & ~rules.missing_opcodes},
      max_message_{rules.max_message},
      forced_flags_(signals_all ? IBV_SEND_SIGNALED : 0),
      binds_update_rkey_{rules.binds_update_rkey} {}

Result<> SendQueue::post_unexpected(const ibv_send_wr& wr) {
  const std::uint32_t opcode = opcode_of(wr);
  if (!has_room()) {
    return refuse(ENOMEM, refusal::QueueFull{"send queue", capacity_, capacity_ - size()});
  }
  if (opcode < kVerbs.size() && (opcodes_of(type_) >> opcode & 1) != 0) {
    return bad_value("the opcode", opcode, "the firmware profile has that operation turned off");
  }
  if (opcode > IBV_WR_DRIVER1) return refuse(EINVAL, refusal::WrongOpcode{opcode, type_});

  // mlx5 and rxe do not hold an opcode against the QP's type, so the request fails in its turn.
  SendRequest& request = ring_[posted_++];
  request.wr_id = wr.wr_id;
  request.verb = {.opcode = static_cast<std::uint16_t>(opcode)};
  request.length = request.sge_count = request.flags = 0;
  return accepted();
}

void SendQueue::set_open(bool is_open) {
  constexpr std::uint32_t kUpToRead = (2U << IBV_WR_RDMA_READ) - 1;
  const bool needs_no_address = type_ == IBV_QPT_RC || type_ == IBV_QPT_UC;
  plain_opcodes_ = is_open && needs_no_address ? opcodes_ & kUpToRead : 0;
}

const ibv_sge* SendQueue::copy_inline(std::span<const ibv_sge> sges, SendRequest& request,
                                      std::uint32_t room) {
  auto* stored = reinterpret_cast<std::uint8_t*>(&request + 1);
  std::uint32_t length = 0;
  for (const ibv_sge& sge : sges) {
    if (sge.length > room - length ||
        !guarded_copy(stored + length, reinterpret_cast<const void*>(sge.addr), sge.length))
      return &sge;
    length += sge.length;
  }
  request.sge_count = 0;
  request.length = length;
  return nullptr;
}

Result<> SendQueue::refuse_data(const ibv_send_wr& wr, SendRequest& request) const {
  const auto count = static_cast<std::uint32_t>(wr.num_sge);
  if (count > max_sges_) {
    return refuse(ENOMEM,
                  refusal::OverLimit{"num_sge", static_cast<std::uint64_t>(wr.num_sge), max_sges_});
  }
  const std::span<const ibv_sge> sges{wr.sg_list, count};
  if (const std::uint64_t length = total_length(sges); length > max_inline_)
    return refuse(ENOMEM, refusal::OverLimit{"the inline length", length, max_inline_});
  // The program may have mapped the memory since.
  const ibv_sge* unreadable = copy_inline(sges, request, max_inline_);
  const ibv_sge& sge = unreadable != nullptr ? *unreadable : sges.front();
  return refuse(EFAULT, refusal::Inaccessible{sge.addr, sge.length, false});
}

std::optional<refusal::BadValue> SendQueue::copy_operands(const ibv_send_wr& wr,
                                                          SendRequest& request) const {
  if (type_ == IBV_QPT_UD) {
    const auto& ud = wr.wr.ud;
    if (ud.ah == nullptr)
      return refusal::BadValue{"wr.ud.ah", 0, "a datagram needs an address handle"};
    request.datagram = {static_cast<const AddressHandle*>(ud.ah)->path, Qpn{ud.remote_qpn},
                        ud.remote_qkey};
    return std::nullopt;
  }

  const auto& atomic = wr.wr.atomic;
  switch (request.verb.opcode) {
    case IBV_WR_BIND_MW: return copy_binding(wr, request, binds_update_rkey_);
    case IBV_WR_SEND_WITH_INV:
    case IBV_WR_LOCAL_INV: request.immediate = wr.invalidate_rkey; break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      request.remote = {atomic.remote_addr, Key{atomic.rkey}, 0, atomic.compare_add, 0};
      break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      request.remote = {atomic.remote_addr, Key{atomic.rkey}, 0, atomic.swap, atomic.compare_add};
      break;
    case kWrFlush:
      request.remote = {atomic.remote_addr, Key{atomic.rkey},
                        static_cast<std::uint8_t>(atomic.swap)};
      request.length = atomic.compare_add;
      break;
    default: break;
  }
  return std::nullopt;
}

void SendQueue::withdraw(std::uint32_t count) {
  assert(count <= size());
  posted_ -= count;
}

void SendQueue::clear() {
  oldest_ = reported_ = posted_;
  post_limit_ = {posted_ + capacity_};
}

}  // namespace softhca::transport
