#include "torture/node.hpp"

#include "core/errors/catalogue.hpp"
#include "core/errors/causes.hpp"
#include "core/wire/mad.hpp"

namespace softhca::torture {

using adapter::FaultAction;

/// A shard and its links.
class Node::Lane final : public transport::Environment, private transport::Inspector {
 public:
  explicit Lane(Node& node) : shard{*this, node.keys_}, node_{node} {}

  std::shared_ptr<transport::Link> link_to(const wire::Path& path, Qpn /*destination*/) override {
    std::shared_ptr<transport::Link>& link = links[path.destination];
    if (!link) link = node_.network_.make_link(node_, path.destination);
    return link;
  }
  void inspect_requests() { shard.set_inspector(*this); }

  transport::Shard shard;
  std::map<Gid, std::shared_ptr<transport::Link>> links;

 private:
  void report(const transport::Failure& failure) override {
    const std::string text = describe(failure.cause);
    TORTURE_TRACE("  QP {:#x} reports: {}", failure.qp.value(), text);
    if (failure.status == IBV_WC_RETRY_EXC_ERR) node_.on_retries_exhausted(failure.qp);
  }
  Instant timestamp() override { return node_.network_.scheduler().now(); }
  bool persist(MutableBytes /*memory*/) override { return true; }
  bool admit(const transport::Arrival& /*packet*/) override { return true; }

  std::optional<Sabotage> judge(const Gid& peer, Qpn qp, wire::Opcode only) override {
    const adapter::FaultRule* rule =
        node_.faults_.judge_request(adapter::Traffic::of_request(peer, qp, only), timestamp());
    if (rule == nullptr || rule->action == FaultAction::kPortDown) return std::nullopt;
    if (rule->action == FaultAction::kComplete) {
      ++tally()["rule: complete"];
      node_.on_sabotage(qp, rule->completion_status);
      return Sabotage{.cause = cause::InjectedCompletion{}, .status = rule->completion_status};
    }
    node_.on_sabotage(qp, std::nullopt);
    if (rule->action == FaultAction::kQpError) {
      ++tally()["rule: qp-error"];
      return Sabotage{.cause = cause::InjectedQpError{}, .event = IBV_EVENT_QP_FATAL};
    }
    node_.handle_at(timestamp(), [this] { node_.fail_device(); });
    return Sabotage{.cause = cause::DeviceFailed{}};
  }

  Node& node_;
};

Node::Node(Network& network, const Config& config)
    : network_{network},
      config_{config},
      index_{network.add(*this)},
      keys_{network.dice().bits()},
      faults_{network.dice().bits()},
      firmware_{config.profile, *this, keys_},
      context_id_{*firmware_.run({}, adapter::command::OpenContext{})},
      alarm_{network.scheduler(), [this] { serve(); }} {
  while (lanes_.size() < adapter::kShardCount) lanes_.push_back(std::make_unique<Lane>(*this));
}

Node::~Node() = default;

transport::Shard& Node::lock_shard(adapter::ShardIndex index) { return lanes_[index]->shard; }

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
  if (std::exchange(stopped_until_, {}) != Instant{}) serve();
}

void Node::serve() {
  if (is_stopped()) return alarm_.ring_by(stopped_until_);
  stopped_until_ = {};
  while (!inbox_.empty() && inbox_.begin()->first <= network_.scheduler().now()) {
    inbox_.extract(inbox_.begin()).mapped()();
    // Batches are of any length.
    if (!network_.dice().one_in(8)) continue;
    for (const auto& lane : lanes_) lane->shard.send_acknowledgements();
  }
  settle();
  if (!inbox_.empty()) alarm_.ring_by(inbox_.begin()->first);
}

void Node::settle() {
  const Instant now = network_.scheduler().now();
  for (const auto& lane : lanes_) {
    transport::Shard& shard = lane->shard;
    // A lane may hold its acknowledgements back, in the hope that they can leave with an answer.
    if (shard.owes_acknowledgements() && network_.dice().one_in(4)) {
      poke_after(10us);
    } else {
      shard.send_acknowledgements();
    }
    do {
      if (shard.deadline() <= now) shard.advance(now);
      if (shard.is_blocked()) shard.resume_blocked();
    } while (shard.deadline() <= now);
    alarm_.ring_by(shard.deadline());
  }
}

bool Node::has_ring_to(const Node& other) const {
  return !is_tapped_ && config_.machine == other.config_.machine;
}

void Node::receive(const sim::Frame& frame) {
  transport::Arrival packet{.path = &frame.path, .run_mtu = frame.run_mtu};
  TORTURE_EXPECT(wire::parse(frame.bytes, packet), "a packet cannot be parsed");
  const wire::Header& header = packet.header;
  TORTURE_TRACE("    QP {:#x} gets opcode {:#04x}, PSN {:#x}, syndrome {:#04x}, {} bytes",
                header.dest_qp.value(), header.opcode.value(), header.psn.value(),
                header.syndrome.value(), packet.payload.size());
  if (packet.is_run()) ++tally()["link: carried a run"];

  if (header.dest_qp == kManagementQpn) return on_management_packet(packet);
  if (header.dest_qp != kMulticastQpn) return shard_of(header.dest_qp).deliver(packet);
  std::set<adapter::ShardIndex> shards;
  for (const Qpn member : group_members_) shards.insert(adapter::shard_of(member));
  for (const adapter::ShardIndex index : shards) lock_shard(index).deliver(packet);
}

void Node::send_management_packet(const Gid& to, Bytes payload) {
  const wire::Header header{.opcode = {wire::Service::kUd, wire::Operation::kSendOnly},
                            .dest_qp = kManagementQpn,
                            .queue_key = wire::kManagementQkey,
                            .source_qp = kManagementQpn};
  const std::shared_ptr<transport::Link> link = network_.make_link(*this, to);
  std::uint8_t* place = nullptr;
  while (place == nullptr) place = link->begin({address(), to}, header, payload.size(), port_mtu());
  std::ranges::copy(payload, place);
  link->commit();
}

bool Node::carry(const transport::XrcRequest& errand, Bytes payload) {
  const Qpn queue{errand.header.xrc_srq};
  Node* owner = network_.owner_of(queue);
  if (owner == nullptr) return false;
  ++tally()["XRC: errand to another process"];
  const Instant punctual = network_.scheduler().now() + network_.latency();
  if (owner->is_stopped()) network_.excuse_silence(errand.header.dest_qp);
  owner->handle_at(punctual, [=, this, kept = std::vector(payload.begin(), payload.end())] {
    const Instant now = network_.scheduler().now();
    if (now != punctual) network_.excuse_silence(errand.header.dest_qp);
    const auto& queues = owner->shard_of(queue).xrc_queues();
    const auto found = queues.find(queue.value());
    std::vector<std::uint8_t> fetched(errand.piece);
    const transport::XrcOutcome outcome = found != queues.end()
                                              ? found->second->run(errand, kept, fetched)
                                              : transport::no_such_queue(errand);
    handle_at(now + network_.latency(), [=, this] {
      const Qpn qp = errand.header.dest_qp;
      shard_of(qp).deliver_xrc_outcome(qp, errand.ticket, outcome, fetched);
    });
  });
  return true;
}

// ---- Faults ----

void Node::add_fault(const std::string& text) {
  TORTURE_TRACE("node {} gets the rule {}", index_, text);
  const Parsed<adapter::FaultRule> rule = adapter::parse_fault_rule(text);
  TORTURE_EXPECT(rule, "the rule {} was refused: {}", text, rule.error());
  wake();
  faults_.add(*rule, network_.scheduler().now());
  for (const auto& lane : lanes_) lane->inspect_requests();

  const bool taps = rule->acts_on_packets() || rule->action == FaultAction::kPortDown;
  if (!taps || std::exchange(is_tapped_, true)) return;
  ++upsets_;
  for (const auto& lane : lanes_) {
    std::erase_if(lane->links, [](const auto& link) { return !link.second->is_lossy(); });
    lane->shard.relink();
  }
  settle();
}

bool Node::is_port_down() const {
  return faults_.is_in_force(FaultAction::kPortDown, network_.scheduler().now());
}

void Node::stop_for(Duration duration) {
  TORTURE_TRACE("node {} stops for {} us", index_, duration / 1us);
  ++tally()["node: stopped"];
  ++upsets_;
  end_of_last_upset_ = stopped_until_ = network_.scheduler().now() + duration;
  alarm_.ring_by(stopped_until_);
}

void Node::fail_device() {
  ++tally()["rule: fatal"];
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    on_sabotage(object->qp->number(), std::nullopt);
    object->qp->fail(cause::DeviceFailed{});
  }
}

// ---- The end of a run ----

bool Node::has_work() const {
  return !inbox_.empty() || is_stopped() || std::ranges::any_of(lanes_, [](const auto& lane) {
    return lane->shard.owes_acknowledgements() || lane->shard.is_blocked();
  });
}

transport::Counters Node::counters() const {
  transport::Counters sum;
  for (const auto& lane : lanes_) sum += lane->shard.counters();
  return sum;
}

void Node::expect_windows_free() const {
  for (const auto& lane : lanes_) {
    for (const auto& [peer, link] : lane->links) {
      TORTURE_EXPECT(link->account().bytes_in_flight == 0,
                     "node {} has leaked {} bytes of an idle link's window", index_,
                     link->account().bytes_in_flight);
    }
  }
}

void Node::close() {
  execute(adapter::command::CloseContext{});
  TORTURE_EXPECT(firmware_.queue_pairs().all().empty() && firmware_.regions().all().empty() &&
                     firmware_.completion_queues().all().empty() && group_members_.empty(),
                 "objects of node {} outlive their context", index_);
  for (const auto& lane : lanes_) {
    TORTURE_EXPECT(lane->shard.deadline() == kNever && lane->shard.xrc_queues().empty(),
                   "node {} is left with a timer or a queue", index_);
    for (const auto& [peer, link] : lane->links) {
      TORTURE_EXPECT(link.use_count() == 1, "node {} has leaked a link", index_);
    }
  }
}

}  // namespace softhca::torture
