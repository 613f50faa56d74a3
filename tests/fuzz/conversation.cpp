#include "conversation.hpp"

#include "core/transport/qp_transitions.hpp"
#include "fenced_memory.hpp"
#include "runtime/observe/failure_text.hpp"

namespace softhca::fuzz {
namespace {

using transport::PdId;

constexpr PdId kOurDomain{1};
constexpr transport::XrcDomain kXrcDomain{1, 1};
constexpr std::uint32_t kFirstQp = 0x100;
constexpr Qpn kXrcQueue{0x200};
constexpr std::uint32_t kQueueKey = 0x11111111;
constexpr std::uint32_t kQueueDepth = 16;
/// Sequence numbers wrap after a few packets.
constexpr std::uint32_t kFirstPsn = 0xfffffa;

/// Requests name every region by this address, so inputs do not depend on where it really is.
constexpr std::uint64_t kRegionStart = 0x10000;
constexpr std::uint64_t kRegionEnd = kRegionStart + FencedMemory::kSize;
constexpr std::uint32_t kRemoteAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                        IBV_ACCESS_REMOTE_ATOMIC | kAccessFlushGlobal |
                                        kAccessFlushPersistent;
constexpr std::uint32_t kFullAccess = kRemoteAccess | IBV_ACCESS_LOCAL_WRITE;

/// The processor enforces what each key allows. A key table is large, so inputs share this one.
struct Regions {
  Key add(const FencedMemory& memory, std::uint32_t access, PdId domain = kOurDomain) {
    const auto where = reinterpret_cast<std::uintptr_t>(memory.bytes().data());
    transport::Region* region = &memories.emplace_back(where);
    return table.add_region({kRegionStart, FencedMemory::kSize, region, 0, access, domain}).value();
  }
  Key add_revoked() {
    const Key key = add(forbidden, kFullAccess);
    FUZZ_CHECK(table.revoke(key).has_value());
    return key;
  }
  /// The window is all of `writable`, within a region that takes in the fences as well.
  void bind_window(Qpn qp) {
    for (const Qpn holder : {Qpn{kFirstQp}, Qpn{kFirstQp + 1}}) {
      (void)table.invalidate(window, {kOurDomain, holder}, transport::Invalidator::kOwner);
    }
    const transport::WindowBinding binding{window, behind_window, kRegionStart, FencedMemory::kSize,
                                           IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    FUZZ_CHECK(table.bind(binding, {kOurDomain, qp}).has_value());
  }

  transport::KeyTable table{1};
  std::deque<transport::Region> memories;
  FencedMemory writable;
  FencedMemory readable{PROT_READ};
  FencedMemory forbidden{PROT_NONE};

  Key open = add(writable, kFullAccess);
  Key window = table.add_window(kOurDomain, IBV_MW_TYPE_2).value();
  transport::Region with_fences{reinterpret_cast<std::uintptr_t>(writable.bytes().data()) -
                                kRegionStart};
  Key behind_window = table
                          .add_region({0, 3 * FencedMemory::kSize, &with_fences, 0,
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, kOurDomain})
                          .value();
  std::array<Key, 6> remote_keys{open,
                                 window,
                                 add(readable, IBV_ACCESS_REMOTE_READ),
                                 add(forbidden, IBV_ACCESS_LOCAL_WRITE),
                                 add(forbidden, kFullAccess, PdId{2}),
                                 add_revoked()};
};

Regions& regions() {
  static Regions shared;
  return shared;
}

/// Ends at the fence.
ibv_sge last_bytes(std::uint32_t length) {
  return {kRegionEnd - length, length, regions().open.value()};
}

ibv_qp_type type_of(const Conversation::Setup& setup, std::size_t side) {
  const std::array<ibv_qp_type, Conversation::kServiceCount> types{
      IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, side == 0 ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV};
  return types[setup.service % types.size()];
}

Gid address_of_side(const Conversation::Setup& setup, std::size_t side) {
  if (setup.is_ipv6 % 2 == 0) return Gid::from_ipv4(0xc0000201 + side);
  return *Gid::parse(side == 0 ? "2001:db8::1" : "2001:db8::2");
}

}  // namespace

Conversation::Conversation(const Setup& setup, std::shared_ptr<transport::Link> link)
    : link_{std::move(link)},
      shard_{*this, regions().table},
      send_completions_{setup.has_short_cq % 4 == 1 ? 2 : 2 * kQueueDepth, false, *this},
      receive_completions_{setup.has_short_cq % 4 == 2 ? 2 : 2 * kQueueDepth, true, *this} {
  transport::Listener& listener = *this;
  const bool is_xrc = type_of(setup, 0) == IBV_QPT_XRC_SEND;
  if (is_xrc || setup.shares_receives % 2 != 0) {
    shared_receives_.emplace(kQueueDepth, 2, kOurDomain, listener);
  }
  if (is_xrc) {
    xrc_queue_.emplace(shard_,
                       transport::XrcQueue::Config{kXrcQueue, kXrcDomain, &*shared_receives_,
                                                   &receive_completions_});
  }
  shard_.advance(now_);
  for (std::size_t index = 0; index < sides_.size(); ++index) {
    const transport::QueuePair::Config config{
        .number = Qpn(kFirstQp + index),
        .type = type_of(setup, index),
        .domain = kOurDomain,
        .capacities = {kQueueDepth, kQueueDepth, 2, 2},
        .signals_all = true,
        .send_completions = &send_completions_,
        .receive_completions = &receive_completions_,
        .shared_receives = shared_receives_ && !is_xrc ? &*shared_receives_ : nullptr,
        .congestion = &congestion_,
        .algorithm = kImplementedAlgorithms[setup.algorithm % kImplementedAlgorithms.size()],
        .xrc_domain = kXrcDomain};
    sides_[index].qp.emplace(shard_, config, listener);
    connect(index, setup);
  }
  regions().bind_window(sides_[1].qp->number());
}

void Conversation::connect(std::size_t index, const Setup& setup) {
  Side& side = sides_[index];
  side.to_peer.path = {address_of_side(setup, index), address_of_side(setup, 1 - index)};
  const auto mtu = static_cast<ibv_mtu>(IBV_MTU_256 + setup.mtu % 5);
  const std::uint8_t read_depth = setup.read_depth % 17;
  const std::uint8_t retries = setup.retries % 8;
  transport::QueuePair::Change change{
      .attributes = {.path_mtu = mtu,
                     .qkey = kQueueKey,
                     .rq_psn = kFirstPsn,
                     .sq_psn = kFirstPsn,
                     .dest_qp_num = static_cast<std::uint32_t>(kFirstQp + 1 - index),
                     .qp_access_flags = kRemoteAccess,
                     .max_rd_atomic = read_depth,
                     .max_dest_rd_atomic = read_depth,
                     .min_rnr_timer = 12,
                     .port_num = 1,
                     .timeout = 10,
                     .retry_cnt = retries,
                     .rnr_retry = retries},
      .path = side.to_peer.path,
      .port_mtu = mtu_bytes(mtu)};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    change.attributes.qp_state = state;
    change.mask = transport::mask_to_reach(state, side.qp->type());
    FUZZ_CHECK(side.qp->modify(change).has_value());
  }
}

// ---- The program ----

void Conversation::act(Input& input) {
  static constexpr std::array kStates{IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_ERR};
  const auto step = input.choose<Step>();
  const std::size_t index = input.byte() % sides_.size();
  transport::QueuePair& qp = *sides_[index].qp;
  switch (step) {
    case Step::kSend: post_send(index, input); break;
    case Step::kReceive: post_receive(qp, input); break;
    case Step::kWait: shard_.advance(now_ += Duration{1000} * (1 << input.byte() % 24)); break;
    case Step::kChangeState:
      (void)qp.modify({.attributes{.qp_state = input.pick(kStates)}, .mask = IBV_QP_STATE});
      break;
    default: poll();
  }
  settle();
}

void Conversation::post_send(std::size_t index, Input& input) {
  Side& side = sides_[index];
  const ibv_wr_opcode opcode = input.pick(kSendOpcodes);
  const auto length = input.take<std::uint16_t>();
  const std::uint32_t key = input.pick(regions().remote_keys).value();
  const std::uint64_t target = kRegionEnd - length + input.take<std::int8_t>();
  const unsigned flags = input.byte() & (IBV_SEND_FENCE | IBV_SEND_SOLICITED);
  if (side.qp->type() == IBV_QPT_XRC_RECV) return;

  std::array entries{last_bytes(length / 3), last_bytes(length - length / 3)};
  ibv_send_wr request{.wr_id = ++requests_,
                      .sg_list = entries.data(),
                      .num_sge = entries.size(),
                      .opcode = opcode,
                      .send_flags = flags,
                      .invalidate_rkey = key,
                      .qp_type = {{kXrcQueue.value()}}};
  if (side.qp->type() == IBV_QPT_UD) {
    request.wr.ud = {&side.to_peer, sides_[1 - index].qp->number().value(), kQueueKey};
  } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
             opcode == kWrFlush) {
    request.wr.atomic = {target, length, 1, key};
  } else {
    request.wr.rdma = {target, key};
  }
  if (!side.qp->post_send(request)) return;
  side.sends.push_back(request.wr_id);
  side.qp->transmit();
}

void Conversation::post_receive(transport::QueuePair& qp, Input& input) {
  const auto length = input.take<std::uint16_t>();
  std::array entries{last_bytes(length / 3), last_bytes(length - length / 3)};
  const ibv_recv_wr request{++requests_, nullptr, entries.data(), entries.size()};
  if (shared_receives_ ? shared_receives_->post_receive(request) : qp.post_receive(request)) {
    receives_[request.wr_id] = length;
  }
}

void Conversation::poll() {
  while (!send_completions_.empty()) {
    const ibv_wc& completion = send_completions_.pop().wc;
    std::deque<std::uint64_t>& sends = sides_.at(completion.qp_num - kFirstQp).sends;
    FUZZ_CHECK(!sends.empty() && sends.front() == completion.wr_id);
    sends.pop_front();
  }
  while (!receive_completions_.empty()) {
    const ibv_wc& completion = receive_completions_.pop().wc;
    const auto receive = receives_.extract(completion.wr_id);
    FUZZ_CHECK(!receive.empty());
    if (completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV) {
      FUZZ_CHECK(completion.byte_len <= receive.mapped());
    }
  }
}

void Conversation::settle() {
  shard_.send_acknowledgements();
  shard_.resume_blocked();
}

void Conversation::finish() {
  for (Side& side : sides_) {
    FUZZ_CHECK(side.qp->modify({.attributes{.qp_state = IBV_QPS_ERR}, .mask = IBV_QP_STATE}));
  }
  poll();
  if (!send_completions_.is_overrun()) {
    FUZZ_CHECK(sides_[0].sends.empty() && sides_[1].sends.empty());
  }
  if (!receive_completions_.is_overrun()) {
    FUZZ_CHECK(receives_.size() == (shared_receives_ ? shared_receives_->size() : 0));
  }
}

/// A peer can send the facts of a cause, and we put them into words.
void Conversation::report(const transport::Failure& failure) {
  FUZZ_CHECK(!runtime::explanation_of(failure, {}).empty());
}

// ---- Made-up packets ----

namespace {
enum Repair : std::uint8_t {
  kRepairQp = 1,
  kRepairRequestPsn = 2,
  kRepairResponsePsn = 4,
  kRepairKey = 8,
  kRepairAddress = 16,
  kRepairQueue = 32,
  kMarkCongested = 64,
};
}

wire::Path Conversation::aim(wire::Header& header, Input& input) const {
  const std::size_t index = input.byte() % sides_.size();
  const std::uint8_t repairs = input.byte();
  const auto distance = input.take<std::int8_t>();
  const Key key = input.pick(regions().remote_keys);

  const transport::QueuePair& qp = *sides_[index].qp;
  if ((repairs & kRepairQp) != 0) {
    header.dest_qp = qp.number();
    header.source_qp = qp.context().peer_qp;
  }
  if ((repairs & kRepairRequestPsn) != 0) header.psn = Psn{qp.query().rq_psn + distance};
  if ((repairs & kRepairResponsePsn) != 0) header.psn = Psn{qp.query().sq_psn + distance};
  if ((repairs & kRepairKey) != 0) header.remote_key = key, header.immediate = key.value();
  if ((repairs & kRepairAddress) != 0) {
    header.remote_address = kRegionEnd - header.remote_address % FencedMemory::kSize;
  }
  if ((repairs & kRepairQueue) != 0) {
    header.queue_key =
        header.opcode.service() == wire::Service::kUd ? kQueueKey : kXrcQueue.value();
  }
  wire::Path path = sides_[1 - index].to_peer.path;
  if ((repairs & kMarkCongested) != 0) path.set_ecn(wire::Ecn::kMarked);
  return path;
}

// ---- Seeds ----

void Conversation::write_send(Seed& seed, ibv_wr_opcode opcode, std::uint16_t length) {
  const wire::Kind kind = transport::kVerbs[opcode].kind;
  if (kind == wire::Kind::kAtomic || kind == wire::Kind::kAtomicWrite) length = 8;
  const bool names_window = opcode == IBV_WR_SEND_WITH_INV;
  seed.bytes(Step::kSend, 0, std::ranges::find(kSendOpcodes, opcode) - kSendOpcodes.begin())
      .put(length)
      .bytes(names_window, 0, 0);
}

void Conversation::write_receive(Seed& seed) {
  seed.bytes(Step::kReceive, 1).put(std::uint16_t{0xffff});
}

void Conversation::write_wait(Seed& seed) { seed.bytes(Step::kWait, 0, 14); }

void Conversation::write_aim(Seed& seed) {
  seed.bytes(1, kRepairQp | kRepairRequestPsn | kRepairKey | kRepairAddress | kRepairQueue, 0, 0);
}

}  // namespace softhca::fuzz
