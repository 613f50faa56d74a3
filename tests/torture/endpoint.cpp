#include "torture/endpoint.hpp"

#include "core/errors/names.hpp"
#include "core/transport/requester/ring_sending.hpp"

namespace softhca::torture {

namespace command = adapter::command;

Endpoint::Endpoint(Process& process, ibv_qp_type type)
    : process_{process},
      world_{process.world},
      type_{type},
      relay_{std::make_shared<Relay>()},
      send_cq_{&world_.dice.among(process.cqs)},
      receive_cq_{&world_.dice.among(process.cqs)} {
  Dice& dice = world_.dice;
  const bool is_xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
  Rq* shared = !is_xrc && dice.one_in(3) ? &*process.srq : nullptr;
  if (!is_xrc && world_.is_restless && dice.one_in(16)) {
    send_cq_ = receive_cq_ = &tiny_cq_.emplace(process, 3);
    tiny_cq_->on_overrun = [this] {
      model_->lose_sight();
      receive_queues_[0]->inbox().may_have_lost_receives = true;
    };
  }

  const bool may_use_window = type != IBV_QPT_UC && type != IBV_QPT_UD;
  const Algorithm algorithm =
      may_use_window ? dice.among(kImplementedAlgorithms) : Algorithm::kDcqcn;
  const auto created = process.node.execute(
      command::CreateQp{.type = type,
                        .domain = process.domain,
                        .send_cq = send_cq_->handle(),
                        .receive_cq = receive_cq_->handle(),
                        .srq = shared != nullptr ? std::optional{shared->handle()} : std::nullopt,
                        .capacities = {dice.one_of({3U, 16U, 32U}), dice.one_of({2U, 16U}),
                                       Process::kMostPieces, Process::kMostPieces, kMostInline},
                        .listener = relay_.get(),
                        .algorithm = static_cast<std::uint32_t>(algorithm),
                        .xrc_domain = process.xrc_domain,
                        .xrc_forwarder = &process.node});
  handle_ = created.handle;
  qp_ = &*created.object->qp;
  begin(shared);
}

Endpoint::Endpoint(Endpoint* predecessor)
    : process_{predecessor->process_},
      world_{process_.world},
      type_{predecessor->type_},
      relay_{predecessor->relay_},
      send_cq_{predecessor->send_cq_},
      receive_cq_{predecessor->receive_cq_},
      handle_{predecessor->handle_},
      qp_{std::exchange(predecessor->idle_qp_, nullptr)} {
  // The device may have failed meanwhile.
  modify(IBV_QPS_RESET);
  begin(predecessor->own_receives_ ? nullptr : predecessor->receive_queues_[0]);
}

void Endpoint::begin(Rq* shared_receives) {
  Dice& dice = world_.dice;
  number_ = qp_->number();
  capacity_ = qp_->attributes().cap.max_send_wr;
  relay_->endpoint = world_.endpoint_by_number[number_.value()] = this;
  model_.emplace(static_cast<const Witness&>(*this), type_, number_.value(),
                 process_.node.address());
  first_psn_ = dice.one_in(2) ? Psn{0} - dice.below(200) : Psn(dice.bits());
  read_depth_ = dice.one_of({1, 2, 3, 16});
  TORTURE_TRACE("node {} has {} QP {:#x}", process_.node.index(), name_of(type_), number_.value());

  if (type_ == IBV_QPT_XRC_RECV) {
    add_receive_queue(*process_.xrc_srq);
  } else if (type_ != IBV_QPT_XRC_SEND) {
    add_receive_queue(shared_receives != nullptr ? *shared_receives
                                                 : own_receives_.emplace(process_, *qp_));
  }
  if (type_ == IBV_QPT_RC && dice.one_in(2)) {
    const ibv_mw_type kind = dice.one_of({IBV_MW_TYPE_1, IBV_MW_TYPE_2, IBV_MW_TYPE_2});
    const auto created = process_.node.execute(command::AllocateWindow{process_.domain, kind});
    window_ = {created.handle, kind, created.object->key};
  }
  modify(
      IBV_QPS_INIT, {.qkey = kQueueKey, .qp_access_flags = kRemoteRights, .port_num = 1},
      IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type_ == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
}

Word& Endpoint::word_at(Process& target) {
  Word& word = words_[target.node.index()];
  if (!word.memory) {
    word = {std::make_shared<Buffer>(target.arena), {world_.dice.bits()}};
    word.memory->fill(bytes_of(word.values[0]));
  }
  return word;
}

ibv_ah_attr Endpoint::address_of(const Gid& destination) const {
  return {.grh = {.dgid = load_unaligned<ibv_gid>(&destination),
                  .flow_label = static_cast<std::uint32_t>(world_.dice.below(2))},
          .is_global = 1,
          .port_num = 1};
}

std::uint32_t Endpoint::mishaps() const {
  if (peer_ == nullptr) return 0;
  const auto of = [&](const Endpoint& end) {
    return world_.network.mishaps(end.number_) + end.process_.node.upsets();
  };
  return of(*this) + of(*peer_);
}

// ---- Connecting ----

bool Endpoint::modify(ibv_qp_state state, ibv_qp_attr attributes, int mask) {
  if (!is_open()) return false;
  TORTURE_TRACE("QP {:#x} goes to {}", qp_->number().value(), name_of(state));
  attributes.qp_state = state;
  const Result<> done = process_.node.attempt(
      command::ModifyQp{handle_, qp_->state(), attributes, mask | IBV_QP_STATE});
  TORTURE_EXPECT(done || is_down(), "QP {:#x} refused to go to {}: {}", number_.value(),
                 name_of(state), describe(done.error()));
  return done.has_value();
}

void Endpoint::pair(Endpoint& a, Endpoint& b) {
  a.peer_ = &b;
  b.peer_ = &a;
  a.model_->connect(*b.model_);
  b.model_->connect(*a.model_);
}

void Endpoint::connect(Endpoint& a, Endpoint& b) {
  Dice& dice = a.world_.dice;
  pair(a, b);
  const auto mtu = static_cast<ibv_mtu>(dice.between(IBV_MTU_256, a.world_.port_mtu));
  a.ready_to_receive(mtu);
  b.ready_to_receive(mtu);
  a.ready_to_send();
  if (!dice.one_in(4)) b.ready_to_send();
}

void Endpoint::ready_to_receive(ibv_mtu mtu) {
  if (world_.dice.chance(5 * world_.clumsiness)) {
    withheld_right_ = world_.dice.one_of(
        {IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_ATOMIC});
  }
  modify(IBV_QPS_RTR,
         {.path_mtu = mtu,
          .rq_psn = peer_->first_psn_.value(),
          .dest_qp_num = peer_->number_.value(),
          .qp_access_flags = kRemoteRights & ~withheld_right_,
          .ah_attr = address_of(peer_->process_.node.address()),
          .max_dest_rd_atomic = peer_->read_depth_,
          .min_rnr_timer = static_cast<std::uint8_t>(world_.dice.between(8, 15))},
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_ACCESS_FLAGS |
             (type_ == IBV_QPT_UC ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
}

void Endpoint::ready_to_send() {
  constexpr int kRetries =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  Dice& dice = world_.dice;
  // With no faults there is no need to retry, and with no retries every needless one shows.
  const bool is_impatient = dice.one_in(world_.has_faults ? 6 : 2);
  const ibv_qp_attr attributes{
      .sq_psn = first_psn_.value(),
      .max_rd_atomic = read_depth_,
      .timeout = dice.one_of<std::uint8_t>({8, 13}),
      .retry_cnt = static_cast<std::uint8_t>(is_impatient ? dice.below(3) : 7),
      .rnr_retry = static_cast<std::uint8_t>(dice.one_in(8) ? dice.below(7) : 7)};
  model_->set_retries(attributes.retry_cnt, attributes.rnr_retry);
  is_started_ =
      modify(IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN | (model_->is_reliable() ? kRetries : 0));
}

void Endpoint::open_for_datagrams(bool joins_group) {
  modify(IBV_QPS_RTR);
  ready_to_send();
  if (joins_group) process_.node.execute(command::AttachToGroup{handle_, group()});
  is_in_group_ = joins_group;
}

// ---- Work ----

bool Endpoint::is_full() {
  if (model_->outstanding().size() < capacity_) return false;
  if (model_->is_out_of_sight()) return true;
  const Result<> posted = qp_->post_send({.opcode = IBV_WR_SEND});
  TORTURE_EXPECT(!posted && posted.error().error == ENOMEM,
                 "the full send queue of QP {:#x} did not say so", number_.value());
  return true;
}

void Endpoint::post(const ibv_send_wr& request) {
  transport::SendQueue& queue = qp_->requester().queue();
  if (queue.takes_plainly(request) && queue.post_plain(request)) return;
  const Result<> posted = qp_->post_send(request);
  TORTURE_EXPECT(posted, "request {} was refused: {}", request.wr_id, describe(posted.error()));
}

void Endpoint::transmit() {
  process_.node.act([&] { return qp_->requester().transmit_posted(), true; });
}

void Endpoint::poll() {
  send_cq_->poll();
  receive_cq_->poll();
}

void Endpoint::drain() {
  if (!may_send() || qp_->state() != IBV_QPS_RTS) return;
  is_draining_ = true;
  modify(IBV_QPS_SQD, {.en_sqd_async_notify = 1}, IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

void Endpoint::resume() {
  if (!is_open()) return;
  if (qp_->state() == IBV_QPS_RTR) {
    ready_to_send();
  } else if (qp_->state() == IBV_QPS_SQE && model_->outstanding().empty()) {
    ++tally()["QP: recovered from SQE"];
    model_->recover();
    modify(IBV_QPS_RTS);
  } else if (qp_->state() == IBV_QPS_SQD && !is_draining_) {
    if (peer_ != nullptr && world_.dice.one_in(2)) {
      modify(IBV_QPS_SQD, {.ah_attr = address_of(peer_->process_.node.address())}, IBV_QP_AV);
    }
    modify(IBV_QPS_RTS);
  }
}

void Endpoint::note_silence() {
  // The timer may run twice before it finds that nothing has moved, and is never below 16 ms.
  const Duration timeout = std::max<Duration>(4096ns * (1 << qp_->attributes().timeout), 16ms);
  const Instant last_attempt = world_.scheduler.now() - 2 * timeout - 1ms;
  Network& network = world_.network;
  bool was_harmed = false;
  for (const Endpoint* end : {this, peer_}) {
    was_harmed |= network.has_packets_for(end->number_) ||
                  network.last_mishap(end->number_) >= last_attempt ||
                  end->process_.node.end_of_last_upset() >= last_attempt;
  }
  for (const Rq* queue : peer_->receive_queues_) {
    was_harmed |= queue->process().node.end_of_last_upset() >= last_attempt;
  }
  model_->on_silence({peer_->is_down(), mishaps(), was_harmed, network.has_been_full_for(number_)});
}

void Endpoint::on_event(ibv_event_type type) {
  TORTURE_TRACE("QP {:#x} raises {}", number_.value(), name_of(type));
  ++tally()[name_of(type)];
  if (!is_open()) return;
  if (type == IBV_EVENT_COMM_EST) {
    TORTURE_EXPECT(!is_started_, "QP {:#x} raised COMM_EST in RTS", number_.value());
  } else if (type == IBV_EVENT_SQ_DRAINED) {
    TORTURE_EXPECT(std::exchange(is_draining_, false), "QP {:#x} drained unasked", number_.value());
  } else if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    has_reached_last_receive_ = true;
  } else {
    model_->on_fatal_event(type);
  }
}

// ---- Ending ----

void Endpoint::stop() {
  model_->expect_failure();
  modify(IBV_QPS_ERR);
}

void Endpoint::wind_down() {
  stop();
  poll();
  if (model_->is_out_of_sight()) return;
  is_wound_down_ = true;
  model_->on_idle();
  const bool uses_srq = !own_receives_ && type_ != IBV_QPT_XRC_SEND && type_ != IBV_QPT_XRC_RECV;
  TORTURE_EXPECT(uses_srq ? has_reached_last_receive_
                          : !own_receives_ || own_receives_->inbox().posted.empty(),
                 "QP {:#x} has stopped, and its receives have not ended", number_.value());
}

void Endpoint::destroy() {
  TORTURE_TRACE("QP {:#x} is destroyed", number_.value());
  if (std::exchange(is_in_group_, false)) {
    process_.node.execute(command::DetachFromGroup{handle_, group()});
  }
  process_.node.execute(command::DestroyQp{handle_});
  let_go();
}

bool Endpoint::may_be_reset() const {
  return is_open() && (type_ == IBV_QPT_RC || type_ == IBV_QPT_UC) && !tiny_cq_;
}

void Endpoint::reset() {
  modify(IBV_QPS_RESET);
  idle_qp_ = qp_;
  let_go();
}

void Endpoint::let_go() {
  qp_ = nullptr;
  if (window_) {
    // Its peer's requests no longer get this far, so it may still seem bound to them.
    process_.node.execute(command::FreeWindow{window_->handle});
  }
  if (own_receives_) own_receives_->inbox().posted.clear();
  if (is_wound_down_) return;
  ++tally()["QP: ended while in use"];
  model_->lose_sight();
  if (type_ == IBV_QPT_XRC_RECV) return;
  for (Rq* queue : receive_queues_) queue->inbox().may_have_lost_receives = true;
}

void Endpoint::check_outcome() {
  TORTURE_EXPECT(is_down() || qp_->state() != IBV_QPS_SQD || !is_draining_,
                 "QP {:#x} is idle, and has not said that it has drained", number_.value());
  model_->check_outcome();
}

void Endpoint::forget() {
  model_->forget();
  words_.clear();
}

}  // namespace softhca::torture
