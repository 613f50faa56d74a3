#pragma once

#include <memory>

#include "core/transport/requester.hpp"
#include "core/transport/responder.hpp"

namespace softhca::transport {

/// A queue pair (QP): its state and attributes, and the requester and responder that they govern.
class QueuePair {
 public:
  struct Config {
    Qpn number;
    ibv_qp_type type = IBV_QPT_RC;
    PdId domain{};
    ibv_qp_cap capacities{};
    bool signals_all = false;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
    /// Null if the QP has a receive queue of its own.
    ReceiveQueue* shared_receives = nullptr;
    /// Needed on a lossy link.
    congestion::Engine* congestion = nullptr;
    Algorithm algorithm = Algorithm::kDcqcn;
    /// For an XRC receive QP. With no forwarder, it reaches only the queues of its own shard.
    XrcDomain xrc_domain;
    XrcForwarder* xrc_courier = nullptr;
    /// A bit for each ibv_wr_opcode that the device lacks.
    std::uint32_t missing_opcodes = 0;
  };

  /// A change whose values have been checked against the device's limits.
  struct Change {
    ibv_qp_attr attributes{};
    int mask = 0;
    /// What `ah_attr` resolves to, if the mask names it.
    wire::Path path;
    std::uint32_t port_mtu = wire::kMaxMtu;
  };

  QueuePair(Shard& shard, const Config& config, Listener& listener);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  Qpn number() const { return connection_.self.qp; }
  ibv_qp_type type() const { return type_; }
  ibv_qp_state state() const { return attributes_.qp_state; }
  const ibv_qp_attr& attributes() const { return attributes_; }
  /// The attributes, with the sequence numbers as they are now.
  ibv_qp_attr query() const;
  CongestionStatus congestion_status() const;
  const Connection& connection() const { return connection_; }
  /// The number of the error that stopped the QP, unless the program did.
  std::optional<std::uint32_t> first_cause() const { return first_cause_; }
  /// Requests that have been posted and have not finished. A shared queue's do not count.
  std::uint32_t pending_sends() { return requester_.queue().end() - requester_.queue().begin(); }
  std::uint32_t pending_receives() const { return own_receives_ ? own_receives_->size() : 0; }

  Result<> modify(const Change& change);

  /// Among thousands a QP is out of the cache, and its lines would be fetched one after another.
  void prefetch() const {
    constexpr std::size_t kLine = 64;
    constexpr std::size_t kLinesInUse = 15;
#pragma GCC unroll 16
    for (std::size_t line = 1; line < kLinesInUse; ++line) {
      __builtin_prefetch(reinterpret_cast<const char*>(this) + line * kLine);
    }
  }

  /// Queues a request. Nothing happens to it until transmit().
  Result<> post_send(const ibv_send_wr& wr) {
    if (state() < IBV_QPS_RTS) [[unlikely]] {
      return refuse(EINVAL, refusal::WrongState{"take send requests", state()});
    }
    return requester_.queue().post(wr);
  }
  /// Takes back the last `count` requests, posted since the last transmit().
  void withdraw_sends(std::uint32_t count) { requester_.queue().withdraw(count); }
  void transmit();

  Result<> post_receive(const ibv_recv_wr& wr);

  /// Returns false if the packet is not for a QP of this type, state and peer.
  bool receive(const Arrival& packet);

  void on_xrc_outcome(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched) {
    responder_.on_xrc_outcome(ticket, outcome, fetched);
  }

  /// Enters ERR because of `cause`, raising `event` first if there is one.
  void fail(const Cause& cause, std::optional<ibv_event_type> event = std::nullopt);
  /// The same, for a cause that has not been reported. With no event, the device has failed.
  void report_and_fail(const Cause& cause, std::optional<ibv_event_type> event);

 private:
  friend class Requester;
  friend class Responder;
  friend class Shard;

  Shard& shard() const { return shard_; }
  Connection& connection() { return connection_; }

  /// The `timeout` attribute as a time. For 0, which means none, it is the shortest.
  Duration ack_timeout() const;
  void address_to(const wire::Path& path, Qpn peer_qp);
  void relink();
  void make_governor();
  /// Whether its messages may take the way of express.cpp.
  bool is_express() const;
  bool receive_express(const Arrival& packet);
  bool is_from_peer(const Arrival& packet) const {
    return packet.path->source == connection_.path.destination &&
           packet.path->destination == connection_.path.source;
  }
  bool accepts(const Arrival& packet) const;
  bool receive_governed(const Arrival& packet);
  void note_first_request();
  void enter(ibv_qp_state state, const Change& change);
  void enter_error();
  void reset();

  /// Continues after the link was full.
  void resume();
  /// Continues after pacing held a packet back.
  void resume_paced();
  void on_drained();
  void fail_sending(const Cause& cause);
  /// Adds the QP and its peer, and passes the failure on.
  void report(Failure failure) const;
  /// Counts a flushed request and returns its `vendor_err`.
  std::uint32_t note_flush(const Failure::Request& request);

  Shard& shard_;
  Listener& listener_;
  ibv_qp_type type_;
  Connection connection_;
  ListHook<QueuePair> link_hook_{this};
  ListHook<QueuePair> acknowledgement_hook_{this};
  ibv_qp_attr attributes_{};
  std::unique_ptr<ReceiveQueue> own_receives_;
  std::unique_ptr<Governor> governor_;
  Requester requester_;
  Responder responder_;

  ListHook<QueuePair> overrun_hook_{this};
  std::optional<std::uint32_t> first_cause_;
  bool has_reported_flush_ = false;
  bool has_heard_from_peer_ = false;
  bool is_requesters_turn_ = false;
  Algorithm algorithm_;
  congestion::Engine* congestion_;
};

}  // namespace softhca::transport
