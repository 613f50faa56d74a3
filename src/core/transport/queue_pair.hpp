#pragma once

#include <memory>

#include "core/transport/requester/requester.hpp"
#include "core/transport/responder/responder.hpp"

namespace softhca::transport {

/// A queue pair (QP): its state and attributes, and the requester and responder that they govern.
class QueuePair final : public CongestionState::Owner {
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
    XrcForwarder* xrc_forwarder = nullptr;
    SendRules send_rules;
    /// Whether sends are taken before RTS, where they then run, and receives in RESET.
    bool takes_early_posts = false;
  };

  /// A change whose values have been checked against the device's limits.
  struct Change {
    ibv_qp_attr attributes{};
    int mask = 0;
    /// What `ah_attr` resolves to, if the mask names it.
    wire::Path path;
    std::uint32_t port_mtu = wire::kMaxMtu;
    /// Whether a larger path MTU is lowered to that. If not, a packet that does not fit is lost.
    bool cuts_to_port_mtu = false;
    /// Whether the responder gets a power of two of `max_dest_rd_atomic`.
    bool rounds_depth_up = false;
  };

  QueuePair(Shard& shard, const Config& config, Listener& listener);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair() override;

  Qpn number() const { return context_.self.qp; }
  ibv_qp_type type() const { return type_; }
  ibv_qp_state state() const { return context_.attributes.qp_state; }
  const ibv_qp_attr& attributes() const { return context_.attributes; }
  /// The attributes, with the sequence numbers as they are now.
  ibv_qp_attr query() const;
  CongestionStatus congestion_status() const;
  const QpContext& context() const { return context_; }
  /// As it was when the QP reached RTR.
  std::uint32_t port_mtu() const { return cold_.port_mtu; }
  /// The number of the error that stopped the QP, unless the program did.
  std::optional<std::uint32_t> first_cause() const { return cold_.first_cause; }
  /// Requests that have been posted and have not finished. A shared queue's do not count.
  std::uint32_t pending_sends() { return requester_.queue().size(); }
  std::uint32_t pending_receives() const { return own_receives_ ? own_receives_->size() : 0; }

  Result<> modify(const Change& change);

  /// Among thousands a QP is out of the cache, and its lines would be fetched one after another.
  void prefetch() const {
    constexpr std::size_t kLine = 64;
    // The responder comes last but for cold fields, and ends in what only a long or bad message
    // needs.
    constexpr std::size_t kBytesInUse =
        sizeof(*this) - sizeof cold_ - kMaxSges * sizeof(ibv_sge) - sizeof(Rejection);
#pragma GCC unroll 16
    for (std::size_t line = 1; line < kBytesInUse / kLine; ++line) {
      __builtin_prefetch(reinterpret_cast<const char*>(this) + line * kLine);
    }
  }

  /// Queues a request. Nothing happens to it until transmit().
  Result<> post_send(const ibv_send_wr& wr) {
    if (state() < IBV_QPS_RTS) [[unlikely]]
      return post_send_early(wr);
    return requester_.queue().post(wr);
  }
  /// Takes back the last `count` requests, posted since the last transmit().
  void withdraw_sends(std::uint32_t count) { requester_.queue().withdraw(count); }
  void transmit();

  Requester& requester() { return requester_; }

  Result<> post_receive(const ibv_recv_wr& wr);
  /// The first half of that. It returns false for a receive that must be refused or flushed.
  [[nodiscard]] bool queue_receive(const ibv_recv_wr& wr) {
    return open_receives_ != nullptr && open_receives_->queue_receive(wr);
  }

  /// What became of a packet.
  enum class Receipt : std::uint8_t {
    kDropped,  ///< It is not for a QP of this type, state and peer.
    kTaken,
    kAcknowledgedByCursor,
  };
  Receipt receive(const Arrival& packet);
  /// The checks of receive() hold for a whole route through a ring, so they are made once.
  bool has_admitted(const Arrival& packet, wire::Opcode opcode) const {
    return packet.route == admitted_route_ && packet.header.source_qp == context_.peer_qp &&
           opcode.service() == wire::Service::kRc;
  }
  /// Returns whether the ring's cursor is the packet's acknowledgement.
  bool receive_admitted(const Arrival& packet, wire::Opcode opcode);

  /// Enters ERR because of `cause`, raising `event` first if there is one.
  void fail(const Cause& cause, std::optional<ibv_event_type> event = std::nullopt);
  /// The same, for a cause that has not been reported. With no event, the device has failed.
  void report_and_fail(const Cause& cause, std::optional<ibv_event_type> event);
  /// Fails the completion queue of its sends, and every queue pair that uses that.
  void fail_send_completions(const Cause& cause);

  // For its shard.

  struct Hooks {
    ListHook<QueuePair> link;
    ListHook<QueuePair> acknowledgement;
  };
  Hooks& hooks() { return hooks_; }
  ListHook<QueuePair>& overrun_hook() { return cold_.overrun_hook; }
  Responder& responder() { return responder_; }
  /// Continues after the link was full.
  void resume();
  void relink();
  void fail_for_overrun();
  /// Something has changed, so the next packet in each direction gets every check.
  void forget_checks() {
    admitted_route_ = kNoRoute;
    requester_.unsettle();
  }

  // For its requester and responder.

  Shard& shard() const { return shard_; }
  void address_to(const wire::Path& path, Qpn peer_qp);
  void on_drained();
  void fail_sending(const Cause& cause);
  /// Adds the QP and its peer, and passes the failure on.
  void report(Failure failure) const;
  /// Counts a flushed request and returns its `vendor_err`.
  std::uint32_t note_flush(const Failure::Request& request);

 private:
  static constexpr std::uint64_t kNoRoute = ~std::uint64_t{0};

  [[gnu::cold]] Result<> post_send_early(const ibv_send_wr& wr);
  void open_or_close_queues();
  void leave_completion_queues();
  void make_congestion_state();
  bool is_from_peer(const Arrival& packet) const {
    return packet.path->source == context_.path.destination &&
           packet.path->destination == context_.path.source;
  }
  bool accepts(const Arrival& packet) const;
  void admit_route(const Arrival& packet);
  bool receive_lossy(const Arrival& packet);
  void note_first_request();
  bool may_send() const { return state() == IBV_QPS_RTS || state() == IBV_QPS_SQD; }
  void enter(ibv_qp_state state, const Change& change);
  void enter_error();
  void reset();

  Instant now() override;
  void resume_paced() override;
  bool send_cnp(const wire::Path& path, Qpn destination) override;

  Shard& shard_;
  ibv_qp_type type_;
  std::uint64_t admitted_route_ = kNoRoute;
  QpContext context_;
  Hooks hooks_{ListHook{this}, ListHook{this}};
  std::unique_ptr<ReceiveQueue> own_receives_;
  /// The same, or null in RESET and ERR.
  ReceiveQueue* open_receives_ = nullptr;
  std::unique_ptr<CongestionState> congestion_;
  Requester requester_;
  Responder responder_;
  struct {
    Listener& listener;
    congestion::Engine* engine;
    Algorithm algorithm;
    bool takes_early_posts;
    ListHook<QueuePair> overrun_hook;
    std::optional<std::uint32_t> first_cause;
    std::uint16_t port_mtu = 0;
    bool has_reported_flush = false;
    bool has_heard_from_peer = false;
    bool is_requesters_turn = false;
  } cold_;
};

}  // namespace softhca::transport
