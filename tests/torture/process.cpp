#include "torture/process.hpp"

#include "core/errors/names.hpp"
#include "torture/endpoint.hpp"

namespace softhca::torture {
namespace {

constexpr std::uint32_t kEveryRight = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
                                      IBV_ACCESS_MW_BIND | kAccessFlushGlobal;

}  // namespace

namespace command = adapter::command;

// ---- Completion queues ----

Cq::Cq(Process& process, std::uint32_t capacity)
    : process_{process}, cq_{process.node.execute(command::CreateCq{capacity, false, this})} {}

std::uint32_t Cq::poll(std::uint32_t most) {
  World& world = process_.world;
  std::uint32_t count = 0;
  for (; count < most && !cq_.object->queue.empty(); ++count) {
    const ibv_wc completion = cq_.object->queue.pop().wc;
    TORTURE_TRACE("QP {:#x} completes {}: {}", completion.qp_num, completion.wr_id,
                  name_of(completion.status));
    const auto found = world.endpoint_by_number.find(completion.qp_num);
    TORTURE_EXPECT(found != world.endpoint_by_number.end() && found->second->may_complete() &&
                       completion.wr_id < world.inbox_by_id.size(),
                   "a completion comes from QP {:#x}, which has none to give", completion.qp_num);

    QpModel& model = found->second->model();
    bool is_solicited = completion.status != IBV_WC_SUCCESS;
    if (Inbox* inbox = world.inbox_by_id[completion.wr_id]) {
      is_solicited = model.on_receive_completion(completion, *inbox);
    } else {
      model.on_send_completion(completion);
    }
    TORTURE_EXPECT(!wants_any_ && !(wants_solicited_ && is_solicited),
                   "completion {} came to an armed CQ with no event", completion.wr_id);
  }
  return count;
}

void Cq::arm(bool solicited_only) {
  poll();
  cq_.object->queue.arm(solicited_only);
  (solicited_only ? wants_solicited_ : wants_any_) = true;
}

void Cq::resize(std::uint32_t capacity) {
  process_.node.execute(command::ResizeCq{handle(), capacity});
}

void Cq::on_async_event(ibv_event_type type) {
  TORTURE_EXPECT(type == IBV_EVENT_CQ_ERR && on_overrun, "a CQ raised {}", name_of(type));
  ++tally()[name_of(type)];
  on_overrun();
}

void Cq::on_completion_event() {
  TORTURE_EXPECT(wants_any_ || wants_solicited_, "a CQ that was not armed raised an event");
  ++tally()["CQ: event"];
  wants_any_ = wants_solicited_ = false;
}

// ---- Receive queues ----

Rq::Rq(Process& process, transport::QueuePair& qp)
    : process_{process},
      inbox_{.is_prompt = process.world.dice.one_in(2)},
      capacity_{qp.attributes().cap.max_recv_wr},
      qp_{&qp} {}

Rq::Rq(Process& process, const std::optional<command::CreateSrq::Xrc>& xrc)
    : process_{process},
      inbox_{.is_shared = true, .is_prompt = process.world.dice.one_in(2)},
      capacity_{process.world.dice.one_of({3U, 24U})},
      srq_{process.node.execute(
          command::CreateSrq{process.domain, {capacity_, Process::kMostPieces}, this, xrc})} {}

bool Rq::post() {
  World& world = process_.world;
  const bool looks_full = inbox_.posted.size() >= capacity_;
  const bool is_sure = !inbox_.may_have_lost_receives;
  const auto offer = [&](const ibv_recv_wr& request) {
    return qp_ != nullptr ? qp_->post_receive(request) : srq_.object->queue.post_receive(request);
  };
  if (is_sure ? looks_full : qp_ != nullptr || srq_.object->queue.slots_in_use() == capacity_) {
    TORTURE_EXPECT(!is_sure || !offer({}), "a full receive queue took another request");
    return false;
  }

  Inbox::Receive receive{std::make_unique<Buffer>(process_.arena, world.receive_size,
                                                  Process::kMostPieces, world.dice),
                         world.dice.chance(world.clumsiness / 4)};
  inbox_.has_had_bad_key |= receive.has_bad_key;
  std::vector<ibv_sge> entries =
      entries_of(*receive.buffer, {receive.has_bad_key ? Key{} : process_.key});
  const std::uint64_t id = world.new_id(&inbox_);
  inbox_.posted.emplace(id, std::move(receive));
  TORTURE_TRACE("node {} posts receive {}", process_.node.index(), id);
  const Result<> posted = process_.node.act(
      [&] { return offer({id, nullptr, entries.data(), static_cast<int>(entries.size())}); });
  TORTURE_EXPECT(posted, "a receive was refused: {}", describe(posted.error()));
  return true;
}

void Rq::stock(std::size_t count) {
  const auto waiting = [&] {
    return qp_ != nullptr ? qp_->pending_receives() : srq_.object->queue.size();
  };
  while (waiting() < count && post()) {
  }
}

bool Rq::is_exhausted() const {
  if (!inbox_.is_shared) return false;
  transport::ReceiveQueue& queue = srq_.object->queue;
  return queue.empty() && queue.slots_in_use() == capacity_;
}

void Rq::set_limit(std::uint32_t limit) {
  process_.node.execute(command::ArmSrq{handle(), limit});
  is_armed_ = true;
}

void Rq::on_async_event(ibv_event_type type) {
  TORTURE_EXPECT(type == IBV_EVENT_SRQ_LIMIT_REACHED && is_armed_, "an SRQ raised {}",
                 name_of(type));
  ++tally()[name_of(type)];
}

void Rq::expect_no_leak() {
  transport::ReceiveQueue& queue = srq_.object->queue;
  TORTURE_EXPECT(queue.slots_in_use() == queue.size(), "an SRQ has leaked {} slots",
                 queue.slots_in_use() - queue.size());
  if (inbox_.may_have_lost_receives) return;
  TORTURE_EXPECT(inbox_.posted.size() == queue.size(), "{} receives of an SRQ never completed",
                 inbox_.posted.size() - queue.size());
  for (const auto& [id, receive] : inbox_.posted) {
    TORTURE_EXPECT(receive.buffer->holds({}), "receive {} was written to while it waited", id);
  }
}

// ---- The process and its memory ----

std::vector<ibv_sge> entries_of(const Buffer& buffer, const Access& access) {
  std::vector<ibv_sge> entries;
  entries.reserve(buffer.pieces().size());
  for (const MutableBytes piece : buffer.pieces()) {
    entries.push_back({reinterpret_cast<std::uint64_t>(piece.data()) + access.bias,
                       static_cast<std::uint32_t>(piece.size()), access.key.value()});
  }
  return entries;
}

Process::Process(World& shared, const Node::Config& config)
    : world{shared},
      node{shared.network, config},
      arena{node.index()},
      domain{node.execute(command::AllocateDomain{})},
      xrc_domain{node.execute(command::OpenXrcDomain{{.inode = 3}})},
      key{node.execute(command::RegisterRegion{domain, arena.address(), Arena::kSize,
                                               arena.address(), kEveryRight})
              .object->key},
      other_domain_{node.execute(command::AllocateDomain{})} {
  cqs.emplace_back(*this, Cq::kAmple);
  cqs.emplace_back(*this, Cq::kAmple);
  srq.emplace(*this, std::nullopt);
  xrc_srq.emplace(*this, command::CreateSrq::Xrc{xrc_domain, cqs[1].handle()});
  node.on_injected_failure = [this](Qpn qp, std::optional<ibv_wc_status> status) {
    world.endpoint_by_number.at(qp.value())->model().expect_failure(status);
  };
  node.on_retries_exhausted = [this](Qpn qp) {
    world.endpoint_by_number.at(qp.value())->note_silence();
  };
}

Access Process::add_region(Buffer& buffer, command::RegisterRegion region) {
  const std::uint64_t bias = world.dice.one_in(2) ? 0 : 8 * world.dice.below(1 << 20);
  region.iova = region.memory + bias;
  const auto created = node.execute(region);
  buffer.own_region([this, created] { node.execute(command::DeregisterRegion{created.handle}); });
  return {created.object->key, bias};
}

Access Process::grant(Buffer& buffer, std::uint32_t right) {
  if (buffer.extent() == 0 || !world.dice.one_in(4)) return {key};
  return add_region(buffer,
                    {domain, buffer.address(), buffer.extent(), 0, right | IBV_ACCESS_LOCAL_WRITE});
}

Access Process::misgrant(Buffer& buffer, std::uint32_t right) {
  command::RegisterRegion region{domain, buffer.address(), buffer.extent(), 0, kEveryRight};
  switch (world.dice.below(right != 0 ? 5 : 4)) {
    case 0: --region.length; break;
    case 1: ++region.memory; break;
    case 2: region.domain = other_domain_; break;
    case 3: {
      region.iova = region.memory;
      const auto created = node.execute(region);
      const Key stale = created.object->key;
      node.execute(command::DeregisterRegion{created.handle});
      return {stale};
    }
    default:
      region.access = right == IBV_ACCESS_LOCAL_WRITE ? std::uint32_t{IBV_ACCESS_REMOTE_READ}
                                                      : kEveryRight & ~right;
  }
  return add_region(buffer, region);
}

void Process::close() {
  for (Rq* queue : {&*srq, &*xrc_srq}) {
    queue->expect_no_leak();
    queue->inbox().posted.clear();
  }
  node.close();
  arena.expect_blank();
}

}  // namespace softhca::torture
