#include "torture/run.hpp"

#include "torture/connector.hpp"
#include "torture/fault_rules.hpp"
#include "torture/requests.hpp"

namespace softhca::torture {
namespace {

constexpr int kSteps = 400;
constexpr std::size_t kMostOpenEndpoints = 14;
/// Of simulated time, for what is under way to end once the faults have ceased.
constexpr Duration kPatience = 60s;

class Run {
 public:
  Run(std::uint64_t seed, bool traces) : world_{seed}, dice_{world_.dice} {
    trace_by(traces ? &world_.scheduler : nullptr);
    add_processes();
    for (auto count = dice_.between(world_.uses_cm ? 0 : 1, 3); count > 0; --count) add_pair();
    for (auto count = dice_.one_of({0, 0, 0, 2, 3}); count > 0; --count) {
      add_endpoint(any_process(), IBV_QPT_UD).open_for_datagrams(!dice_.one_in(3));
    }
    if (!world_.has_faults) return;
    for (auto count = dice_.below(6); count > 0; --count) add_fault();
  }

  void act_at_random() {
    for (int step = 0; step < kSteps; ++step) {
      act();
      if (world_.is_restless && dice_.one_in(25)) disrupt();
      if (world_.has_faults && dice_.one_in(60)) add_fault();
      if (world_.crowds_rings && dice_.one_in(20)) any_process().node.crowd_any_ring();
      if (world_.uses_cm && dice_.one_in(3)) use_cm();
      pass_time();
    }
  }

  void end_faults() {
    TORTURE_TRACE("the faults cease");
    for (Process& process : processes_) process.node.clear_faults();
    await_quiet();
    for (Endpoint& endpoint : endpoints_) endpoint.model().on_idle();
    for (Endpoint& endpoint : endpoints_) endpoint.check_outcome();
    for (Process& process : processes_) process.node.expect_windows_free();
    check_counters();
  }

  void take_down() {
    for (Connector& connector : connectors_) connector.close();
    for (Endpoint& endpoint : endpoints_) {
      if (!endpoint.is_open()) continue;
      endpoint.wind_down();
      endpoint.destroy();
    }
    await_quiet();
    // A tap's timer runs on after the packet that it was set for has left, for up to a rule's
    // delay.
    world_.scheduler.run_for(25ms);
    for (Connector& connector : connectors_) connector.expect_nothing_left();
    for (Endpoint& endpoint : endpoints_) endpoint.forget();
    for (Process& process : processes_) process.close();
  }

 private:
  Process& any_process() { return dice_.among(processes_); }

  void add_processes() {
    Node::Config config{.port_mtu = mtu_bytes(world_.port_mtu)};
    config.profile.grants_exact_sizes = dice_.one_in(2);
    config.profile.congestion.initial_window = dice_.one_of({8 << 10, 128 << 10});
    const std::uint64_t machines = dice_.between(1, 3);
    for (auto count = dice_.between(2, Arena::kMost); count > 0; --count) {
      config.machine = count % machines;
      config.profile.congestion.selective_repair = !dice_.one_in(4);
      Process& process = processes_.emplace_back(world_, config);
      connectors_.emplace_back(process,
                               [&]() -> Endpoint& { return add_endpoint(process, IBV_QPT_RC); });
    }
  }

  Endpoint& add_endpoint(Process& process, ibv_qp_type type) {
    return endpoints_.emplace_back(process, type);
  }

  void add_pair() {
    const ibv_qp_type type =
        dice_.one_of({IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_XRC_SEND});
    const bool is_xrc = type == IBV_QPT_XRC_SEND;
    Endpoint& near = add_endpoint(any_process(), type);
    Endpoint& far = add_endpoint(any_process(), is_xrc ? IBV_QPT_XRC_RECV : type);
    if (Process& sibling = any_process(); is_xrc && &sibling != &far.process()) {
      far.add_receive_queue(*sibling.xrc_srq);
    }
    Endpoint::connect(near, far);
  }

  void add_fault() {
    const std::string rule = any_fault_rule(dice_);
    if (dice_.one_in(2)) return any_process().node.add_fault(rule);
    for (Process& process : processes_) process.node.add_fault(rule);
  }

  /// Null if the one that was picked cannot act now. Those that are down are picked less.
  Endpoint* any_endpoint() {
    for (int tries = 0; tries < 4 && !endpoints_.empty(); ++tries) {
      Endpoint& endpoint = dice_.among(endpoints_);
      if (!endpoint.is_open() || endpoint.process().node.is_stopped()) continue;
      if (!endpoint.is_down() || dice_.one_in(6)) return &endpoint;
    }
    return nullptr;
  }

  std::size_t count_endpoints(bool (Endpoint::*is_counted)() const) const {
    return std::ranges::count_if(endpoints_, is_counted);
  }
  bool has_room() const { return count_endpoints(&Endpoint::is_open) < kMostOpenEndpoints; }

  // ---- What programs do ----

  void act() {
    Endpoint* endpoint = any_endpoint();
    if (endpoint == nullptr) return replace_failed();
    Process& process = endpoint->process();
    const std::uint64_t choice = dice_.below(100);
    if (choice < 40) {
      if (!endpoint->may_send()) return;
      for (auto count = dice_.one_of({1, 1, 2, 6}); count > 0; --count) post_any_request(*endpoint);
      endpoint->transmit();
    } else if (choice < 60) {
      for (Rq* queue : endpoint->receive_queues()) {
        if (!queue->inbox().is_prompt && !endpoint->is_down()) queue->stock(dice_.between(1, 4));
      }
    } else if (choice < 78) {
      endpoint->poll();
    } else if (choice < 86) {
      dice_.among(process.cqs).poll(2);
    } else if (choice < 89) {
      Cq& cq = dice_.among(process.cqs);
      cq.arm(dice_.one_in(2));
    } else if (choice < 90) {
      dice_.one_in(2) ? process.cqs[0].resize(Cq::kAmple << dice_.below(2))
                      : process.srq->set_limit(2);
    } else if (choice < 91) {
      endpoint->drain();
    } else {
      endpoint->resume();
    }
  }

  void disrupt() {
    Endpoint* endpoint = any_endpoint();
    if (endpoint == nullptr) return;
    switch (dice_.below(9)) {
      case 0: return endpoint->stop();
      case 1: return dice_.one_in(2) ? end(*endpoint) : end_on_arrival(*endpoint);
      case 2: return end_on_arrival(*endpoint);
      case 3:
      case 4: return endpoint->process().node.stop_for(dice_.one_of<Duration>({100us, 50ms}));
      case 5: return replace_failed();
      default: return revoke_any_buffer(*endpoint);
    }
  }

  void end(Endpoint& endpoint) {
    if (dice_.one_in(2)) endpoint.wind_down();
    endpoint.may_be_reset() && dice_.one_in(2) ? endpoint.reset() : endpoint.destroy();
  }

  /// Ends the QP's peer just as requests reach it.
  void end_on_arrival(Endpoint& sender) {
    if (!sender.may_send() || sender.peer() == nullptr || !sender.peer()->is_open()) return;
    for (auto count = dice_.between(1, 3); count > 0; --count) post_any_request(sender);
    sender.transmit();
    sender.peer()->process().node.hold_acknowledgements_for(world_.network.latency());
    world_.scheduler.run_for(world_.network.latency());
    // Only a completion that has been polled shows that an acknowledgement is owed.
    if (sender.peer()->is_open()) sender.peer()->poll();
    end(*sender.peer());
  }

  /// Ends a QP that has failed, and makes a new connection, with QPs that were reset if it can.
  void replace_failed() {
    if (endpoints_.empty() || !dice_.one_in(3)) return;
    if (Endpoint& endpoint = dice_.among(endpoints_); endpoint.is_open() && endpoint.is_down()) {
      return end(endpoint);
    }
    const std::size_t working = endpoints_.size() - count_endpoints(&Endpoint::is_down);
    if (!has_room() || working > 4) return;
    for (Endpoint& old : endpoints_) {
      // As on any adapter, the packets of the last connection must have died out.
      if (!old.is_reset() || old.peer() == nullptr || old.peer()->is_open() ||
          world_.network.has_packets_for(old.number())) {
        continue;
      }
      ++tally()["QP: used again after a reset"];
      Endpoint& renewed = endpoints_.emplace_back(&old);
      return Endpoint::connect(renewed, add_endpoint(any_process(), old.type()));
    }
    add_pair();
  }

  void use_cm() {
    const std::uint64_t index = dice_.below(connectors_.size());
    if (processes_[index].node.is_stopped()) return;
    Connector& connector = connectors_[index];
    const std::uint64_t choice = dice_.below(20);
    if (choice < 2 && has_room()) {
      connector.connect_to(any_process());
    } else if (choice == 2) {
      connector.hang_up_any();
    } else {
      connector.serve(true);
    }
  }

  void pass_time() {
    if (!dice_.one_in(20)) return world_.scheduler.run_for(dice_.up_to(15us));
    // Otherwise a long pause would be spent on little but "receiver not ready".
    stock_receives();
    world_.scheduler.run_for(dice_.up_to(dice_.one_of<Duration>({500us, 3ms, 40ms})));
  }

  void stock_receives() {
    for (Endpoint& endpoint : endpoints_) {
      // A sender that is to give up must do so by itself.
      if (endpoint.is_down() || endpoint.peer() == nullptr || !endpoint.model().is_reliable() ||
          !endpoint.peer()->model().waits_for_receives_for_ever())
        continue;
      for (Rq* queue : endpoint.receive_queues()) {
        if (queue->process().node.is_stopped()) continue;
        queue->process().cqs[0].poll();
        queue->process().cqs[1].poll();
        queue->stock(endpoint.model().messages_awaited());
      }
    }
  }

  // ---- The end ----

  /// Returns what is still going on, if anything.
  const char* serve_all() {
    for (Connector& connector : connectors_) connector.serve(false);
    stock_receives();
    for (Endpoint& endpoint : endpoints_) {
      if (endpoint.may_send()) endpoint.resume();
    }
    for (Endpoint& endpoint : endpoints_) endpoint.poll();
    for (Process& process : processes_) {
      for (Cq& cq : process.cqs) cq.poll();
    }

    if (count_endpoints(&Endpoint::is_busy) != 0) return "a request has not finished";
    if (!world_.network.is_empty()) return "packets are still flowing";
    for (const Process& process : processes_) {
      if (process.node.has_work()) return "a node still has work";
    }
    for (const Connector& connector : connectors_) {
      if (!connector.has_settled(connectors_)) return "the two ends of a connection disagree";
    }
    return nullptr;
  }

  /// A QP keeps the receive of a message whose end never comes. Once such QPs have all the slots of
  /// an SRQ, its other senders wait until the program stops them.
  void free_exhausted_srqs() {
    for (Endpoint& endpoint : endpoints_) {
      if (endpoint.is_down() || endpoint.peer() == nullptr) continue;
      if (endpoint.model().is_reliable() && !endpoint.peer()->is_down()) continue;
      if (std::ranges::any_of(endpoint.receive_queues(), &Rq::is_exhausted)) endpoint.stop();
    }
  }

  void await_quiet() {
    const Instant start = world_.scheduler.now();
    while (const char* unrest = serve_all()) {
      const Duration waited = world_.scheduler.now() - start;
      TORTURE_EXPECT(waited < kPatience, "after {} s of calm, {}", kPatience / 1s, unrest);
      if (waited > 1s) free_exhausted_srqs();
      world_.scheduler.run_for(50us + waited / 4);
    }
  }

  void check_counters() {
    using enum transport::Counter;
    transport::Counters total;
    bool was_smooth = world_.network.is_faithful() && count_endpoints(&Endpoint::is_down) == 0;
    for (const Process& process : processes_) {
      total += process.node.counters();
      was_smooth &= process.node.upsets() == 0;
    }
    TORTURE_EXPECT(!was_smooth || total[kAckTimeouts] + total[kImpliedSequenceNaks] == 0,
                   "a requester gave packets up for lost, and none were");
    tally()["transport: timeouts"] += total[kAckTimeouts];
    tally()["transport: sequence NAKs"] += total[kSequenceNaksReceived];
    tally()["transport: implied NAKs"] += total[kImpliedSequenceNaks];
    tally()["transport: RNR NAKs"] += total[kRnrNaksReceived];
    tally()["transport: duplicate requests"] += total[kDuplicateRequests];
    tally()["transport: probes"] += total[kProbes];
    tally()["transport: congestion notices"] += total[kCnpsReceived];
    tally()["transport: packets"] += total[kSentPackets];
  }

  World world_;
  Dice& dice_;
  std::deque<Process> processes_;
  std::deque<Endpoint> endpoints_;
  std::deque<Connector> connectors_;
};

}  // namespace

void run_seed(std::uint64_t seed, bool traces) {
  Run run{seed, traces};
  run.act_at_random();
  run.end_faults();
  run.take_down();
}

}  // namespace softhca::torture
