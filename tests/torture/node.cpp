#include "torture/node.hpp"

#include "core/errors/catalogue.hpp"
#include "core/errors/causes.hpp"
#include "core/faults/queue_faults.hpp"
#include "core/progress/poll_activity.hpp"
#include "core/progress/shard_driver.hpp"
#include "core/wire/mad.hpp"

namespace softhca::torture {

/// A node, as the other end of a ring sees it.
class Node::Peer final : public transport::RingPeer {
 public:
  explicit Peer(Node& node) : node_{node} {}

  transport::PeerId id() const override { return node_.id(); }
  void ring_doorbell() const override {
    // Unlike an alarm, an entry of the inbox is not forgotten when the node wakes sooner.
    node_.handle_at(node_.now() + node_.network_.latency(), [] {});
  }
  bool is_gone() const override { return false; }
  std::optional<Instant> seen_running_at() const override {
    return node_.is_stopped() ? std::nullopt : std::optional{node_.now()};
  }
  bool has_unread_messages() const override { return !node_.inbox_.empty(); }
  transport::PeerState state() const override {
    return node_.is_stopped() ? transport::PeerState::kBehind : transport::PeerState::kUnknown;
  }

 private:
  Node& node_;
};

/// Chooses the links of a ShardDriver, and tells the model what the driver's tap decides.
class Node::Shard final : private progress::ShardDriver::Host, private transport::Inspector {
 public:
  struct KnownLink {
    wire::Path path;
    Qpn destination;
    std::shared_ptr<transport::Link> link;
  };

  explicit Shard(Node& node) : driver{*this, node.network_.scheduler(), node.keys_}, node_{node} {}

  void update_tap() {
    driver.update_tap(node_.faults_, node_.network_);
    if (tap_ != nullptr || driver.shard().inspector() == nullptr) return;
    tap_ = driver.shard().inspector();
    driver.shard().set_inspector(*this);
  }
  /// As a queue pair would get it, and so through the tap.
  std::shared_ptr<transport::Link> outermost_link(const wire::Path& path, Qpn destination) {
    return driver.shard().environment().link_to(path, destination);
  }

  progress::ShardDriver driver;
  /// By the address, and for a ring by its reader's first QP number.
  std::map<std::pair<Gid, Qpn>, KnownLink> links;

 private:
  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn destination) override {
    Node* far = node_.network_.node_at(path.destination);
    const bool is_ring = far != nullptr && far->config_.machine == node_.config_.machine &&
                         destination != kManagementQpn;
    const Qpn reader = is_ring ? adapter::first_qpn(Network::block_of_node(far->index()),
                                                    adapter::shard_of(destination))
                               : Qpn{};
    KnownLink& known = links[{path.destination, reader}];
    if (!known.link) {
      known = {path, destination,
               is_ring ? open_ring(*far, reader) : node_.network_.make_socket(node_)};
    }
    return known.link;
  }
  std::shared_ptr<transport::Link> open_ring(Node& far, Qpn reader) {
    const std::shared_ptr<transport::Ring> ring = node_.network_.make_ring();
    node_.relies_on_doorbells_ = false;
    far.handle_at(node_.now() + node_.network_.latency(), [&far, reader, ring, &writer = node_] {
      far.shards_[adapter::shard_of(reader)]->driver.add_ring(std::make_unique<Peer>(writer), ring);
    });
    return driver.outgoing_rings().add(reader, std::make_unique<Peer>(far), ring);
  }
  void report(const transport::Failure& failure) override {
    const std::string text = describe(failure.cause);
    TORTURE_TRACE("  QP {:#x} reports: {}", failure.qp.value(), text);
    if (failure.status != IBV_WC_RETRY_EXC_ERR) return;
    const auto silence = failure.cause.as<cause::NoAnswer>();
    const unsigned allowed = driver.shard().context_of(failure.qp)->attributes.retry_cnt + 1;
    TORTURE_EXPECT(!silence || silence->attempts == allowed,
                   "QP {:#x} tells of another number of attempts than the {} that it had",
                   failure.qp.value(), allowed);
    node_.on_retries_exhausted(failure.qp);
  }

  bool admit(const transport::Arrival& packet) override {
    const bool is_admitted = tap_->admit(packet);
    TORTURE_EXPECT(is_admitted != node_.faults_.is_port_down(),
                   "the tap of node {} ignores the state of its port", node_.index());
    if (!is_admitted) node_.network_.note_harm(packet.header, "packet: met a port that was down");
    return is_admitted;
  }
  std::optional<InjectedFailure> judge(const Gid& peer, Qpn qp, wire::Opcode only) override {
    const auto failure = tap_->judge(peer, qp, only);
    if (failure) node_.on_injected_failure(qp, failure->status);
    return failure;
  }

  Node& node_;
  Inspector* tap_ = nullptr;
};

Node::Node(Network& network, const Config& config)
    : Platform{network.add(*this), config.port_mtu},
      network_{network},
      config_{config},
      keys_{network.dice().bits()},
      faults_{Chooser{network.dice().bits()}, {}, network.scheduler(), *this},
      firmware_{config.profile, *this, keys_},
      context_id_{*firmware_.run({}, adapter::command::OpenContext{})},
      alarm_{network.scheduler(), [this] { serve(); }} {
  while (shards_.size() < adapter::kShardCount) {
    shards_.emplace_back(std::make_unique<Shard>(*this))->update_tap();
  }
}

Node::~Node() = default;

transport::Shard& Node::lock_shard(adapter::ShardIndex index) {
  return shards_[index]->driver.shard();
}

Result<> Node::join_group(const Gid& /*group*/, Qpn member) {
  group_members_.insert(member);
  return {};
}

void Node::leave_group(const Gid& /*group*/, Qpn member) { group_members_.erase(member); }

// ---- Progress ----

void Node::handle_at(Instant time, std::function<void()> work) {
  inbox_.emplace(time, std::move(work));
  alarm_.ring_by(time);
}

void Node::wake() {
  if (stopped_until_ == Instant{}) return;
  stopped_until_ = {};
  serve();
}

void Node::serve() {
  if (is_stopped()) return alarm_.ring_by(stopped_until_);
  stopped_until_ = {};
  if (relies_on_doorbells_ && inbox_.empty()) expect_no_acknowledgement_unannounced();
  while (!inbox_.empty() && inbox_.begin()->first <= now()) {
    inbox_.extract(inbox_.begin()).mapped()();
    // Batches are of any length.
    if (!network_.dice().one_in(8)) continue;
    for (const auto& shard : shards_) shard->driver.flush();
  }
  read_rings();
  settle();
  if (!inbox_.empty()) alarm_.ring_by(inbox_.begin()->first);
}

/// A node goes on polling while its rings bring packets, and then relies on doorbells.
void Node::read_rings() {
  // Serving would send the acknowledgements that are to be held.
  const bool is_holding = now() <= holding_until_;
  bool moved = is_holding;
  for (const auto& shard : shards_) {
    const bool will_return = network_.dice().one_in(2);
    moved |=
        is_holding ? shard->driver.take_arrivals(will_return) : shard->driver.serve(will_return);
  }
  relies_on_doorbells_ = !moved;
  if (moved) return handle_at(now() + network_.dice().up_to(network_.latency()), [] {});
  for (const auto& shard : shards_) {
    shard->driver.request_doorbells();
    // What another shard has just written has rung no doorbell.
    if (shard->driver.serve()) handle_at(now(), [] {});
  }
}

/// A timer would find it in the end, so nothing else would show that a doorbell was missing.
void Node::expect_no_acknowledgement_unannounced() {
  for (const auto& shard : shards_) {
    TORTURE_EXPECT(!shard->driver.outgoing_rings().take_cursors(false),
                   "node {} was not woken when a request of its was executed", index());
  }
}

void Node::settle() {
  if (!management_backlog_.empty()) send_management_packets();
  for (const auto& shard : shards_) {
    progress::ShardDriver& driver = shard->driver;
    // A real poll looks only at this flag.
    TORTURE_EXPECT(!driver.shard().owes_acknowledgements() ||
                       driver.shard().deferred().has(transport::DeferredWork::kQueued),
                   "node {} owes an acknowledgement that no poll would send", index());
    // The transport must not rely on its acknowledgements leaving before the next command.
    if (driver.shard().owes_acknowledgements() &&
        (now() <= holding_until_ || network_.dice().one_in(4))) {
      poke_after(10us);
    } else {
      driver.finish_batch();
    }
    Instant deadline = driver.shard().deadline();
    for (; deadline <= now(); deadline = driver.shard().deadline()) driver.advance(now());
    if (deadline != kNever) alarm_.ring_by(deadline);
    if (!driver.needs_watching()) continue;
    poke_after(progress::kTick);
    for (const auto& [key, known] : shard->links) {
      if (!known.link->is_lossy()) network_.note_full_ring(known.destination);
    }
  }
  network_.survey_rings();
}

void Node::receive(const sim::Frame& frame) {
  transport::Arrival packet{.path = &frame.path};
  TORTURE_EXPECT(wire::parse(frame.bytes, packet), "a packet cannot be parsed");
  const Qpn qp = packet.header.dest_qp;
  if (qp == kManagementQpn) {
    if (!faults_.is_port_down()) return on_management_packet(packet);
    return network_.note_harm(packet.header, "packet: met a port that was down");
  }
  if (qp != kMulticastQpn) return shards_[adapter::shard_of(qp)]->driver.deliver(packet);
  std::set<adapter::ShardIndex> receivers;
  for (const Qpn member : group_members_) receivers.insert(adapter::shard_of(member));
  for (const adapter::ShardIndex index : receivers) shards_[index]->driver.deliver(packet);
}

void Node::send_management_packet(const Gid& to, Bytes payload) {
  management_backlog_.emplace_back(to, std::vector(payload.begin(), payload.end()));
  send_management_packets();
  // The tap may have started its timer.
  poke_after(0ns);
}

void Node::send_management_packets() {
  const wire::Header header{.opcode = {wire::Service::kUd, wire::Operation::kSendOnly},
                            .dest_qp = kManagementQpn,
                            .source_qp = kManagementQpn,
                            .queue_key = wire::kManagementQkey};
  for (; !management_backlog_.empty(); management_backlog_.pop_front()) {
    const auto& [to, payload] = management_backlog_.front();
    const wire::Path path{address(), to};
    const auto link = shards_[0]->outermost_link(path, kManagementQpn);
    std::uint8_t* place = link->begin(path, header, payload.size(), mtu());
    if (place == nullptr) return poke_after(progress::kTick);
    std::ranges::copy(payload, place);
    link->commit();
  }
}

bool Node::carry(const transport::XrcRequest& request, Bytes payload) {
  const Qpn queue{request.header.xrc_srq};
  Node* owner = network_.owner_of(queue);
  if (owner == nullptr) return false;
  ++tally()["XRC: request to another process"];
  const Instant punctual = now() + network_.latency();
  if (owner->is_stopped()) network_.excuse_silence(request.header.dest_qp);
  const auto caller = owner->xrc_callers_.insert(request.header.dest_qp);
  owner->handle_at(punctual, [=, this, kept = std::vector(payload.begin(), payload.end())] {
    owner->xrc_callers_.erase(caller);
    if (now() != punctual) network_.excuse_silence(request.header.dest_qp);
    const auto& queues = owner->shard_of(queue).xrc_queues();
    const auto found = queues.find(queue.value());
    std::vector<std::uint8_t> fetched(request.piece);
    transport::WriteBack write_back;
    const transport::XrcOutcome outcome =
        found != queues.end() ? found->second->run(request, kept, fetched, write_back)
                              : transport::no_such_queue(request);
    handle_at(now() + network_.latency(), [=, this] {
      const Qpn qp = request.header.dest_qp;
      shard_of(qp).deliver_xrc_outcome(qp, request.ticket, outcome, fetched);
    });
  });
  return true;
}

// ---- Faults ----

void Node::add_fault(const std::string& text) {
  TORTURE_TRACE("node {} gets the rule {}", index(), text);
  const Parsed<adapter::FaultRule> rule = adapter::parse_fault_rule(text);
  TORTURE_EXPECT(rule, "the rule {} was refused: {}", text, rule.error());
  wake();
  const bool was_lossy = faults_.disturbs_packets();
  faults_.add(*rule);
  if (faults_.disturbs_packets() && !was_lossy) ++upsets_;
  for (const auto& shard : shards_) shard->update_tap();
  settle();
}

void Node::set_fault_alarm(Instant time) {
  handle_at(time, [this] {
    for (const auto& rule : take_due_rules(faults_, firmware_, *this, true)) {
      if (rule.action == adapter::FaultAction::kFatal) {
        for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
          on_injected_failure(object->qp->number(), std::nullopt);
        }
      }
      fail_queue_pairs(rule, firmware_, *this);
    }
  });
}

void Node::on_first_firing(const adapter::FaultRule& rule) {
  using enum adapter::FaultAction;
  TORTURE_TRACE("  the rule {} of node {} fires", rule.text, index());
  if (rule.action == kComplete) ++tally()["rule: complete"];
  if (rule.action == kQpError) ++tally()["rule: qp-error"];
  if (rule.action == kFatal) ++tally()["rule: fatal"];
}

void Node::crowd_any_ring() {
  Dice& dice = network_.dice();
  std::vector<const Shard::KnownLink*> rings;
  for (const auto& shard : shards_) {
    for (const auto& [key, known] : shard->links) {
      if (!known.link->is_lossy()) rings.push_back(&known);
    }
  }
  if (rings.empty()) return;
  wake();
  const Shard::KnownLink& ring = *dice.among(rings);
  // Empty packets use up the slots, and long ones the data area.
  const std::uint32_t size = dice.one_in(4) ? 0 : dice.between(2000, transport::Ring::kRunBytes);
  const std::uint32_t room =
      ring.link->ring()->is_wide() ? transport::Ring::kDataBytes : transport::Ring::kNarrowBytes;
  const std::uint32_t fitting = size == 0 ? transport::Ring::kSlots : room / size;
  const wire::Header header{.opcode = {wire::Service::kRc, wire::Operation::kSendOnly},
                            .dest_qp = kNobody};
  TORTURE_TRACE("node {} crowds its ring to QP {:#x} with packets of {} bytes", index(),
                ring.destination.value(), size);
  ++tally()["ring: crowded"];
  network_.note_full_ring(ring.destination);
  for (auto count = fitting - dice.below(3); count > 0; --count) {
    std::uint8_t* place = ring.link->begin(ring.path, header, size, mtu());
    if (place == nullptr) break;
    ring.link->commit();
  }
  settle();
}

void Node::stop_for(Duration duration) {
  TORTURE_TRACE("node {} stops for {} us", index(), duration / 1us);
  ++tally()["node: stopped"];
  ++upsets_;
  for (const Qpn caller : xrc_callers_) network_.excuse_silence(caller);
  end_of_last_upset_ = stopped_until_ = now() + duration;
  alarm_.ring_by(stopped_until_);
}

// ---- The end of a run ----

bool Node::has_work() const {
  const auto is_busy = [](const auto& shard) {
    return shard->driver.shard().owes_acknowledgements() || shard->driver.needs_watching();
  };
  return !inbox_.empty() || !management_backlog_.empty() || is_stopped() ||
         std::ranges::any_of(shards_, is_busy);
}

transport::Counters Node::counters() const {
  transport::Counters sum;
  for (const auto& shard : shards_) sum += shard->driver.shard().counters();
  return sum;
}

void Node::expect_windows_free() {
  for (const auto& shard : shards_) {
    for (const auto& [key, known] : shard->links) {
      for (const auto& link : {known.link, shard->outermost_link(known.path, known.destination)}) {
        TORTURE_EXPECT(link->account().bytes_in_flight == 0,
                       "node {} has leaked {} bytes of an idle link's window", index(),
                       link->account().bytes_in_flight);
      }
    }
  }
}

void Node::close() {
  execute(adapter::command::CloseContext{});
  TORTURE_EXPECT(firmware_.queue_pairs().all().empty() && firmware_.regions().all().empty() &&
                     firmware_.completion_queues().all().empty() && group_members_.empty(),
                 "objects of node {} outlive their context", index());
  for (const auto& shard : shards_) {
    transport::Shard& queues = shard->driver.shard();
    TORTURE_EXPECT(queues.deadline() == kNever && queues.xrc_queues().empty(),
                   "node {} is left with a timer or a queue", index());
    for (const auto& [key, known] : shard->links) {
      if (const Node* far = network_.node_at(key.first)) shard->driver.on_hang_up(far->id());
      TORTURE_EXPECT(known.link.use_count() == 1, "node {} has leaked a link", index());
    }
  }
}

}  // namespace softhca::torture
