#pragma once

#include "torture/process.hpp"

namespace softhca::torture {

/// A memory window that one QP offers to its peer. It covers the whole arena.
struct Window {
  enum class State : std::uint8_t { kFree, kChanging, kBound };

  adapter::Handle handle;
  ibv_mw_type type;
  Key key;
  State state = State::kFree;
  std::uint64_t bias = 0;
  /// The peer's requests through it that have not succeeded yet.
  std::uint32_t users = 0;
  /// A key that it once had.
  std::optional<Key> stale_key;
};

/// A queue pair as its program handles it, from its creation or reset to the next, and its model.
class Endpoint final : private QpModel::Witness {
 public:
  static constexpr std::uint32_t kQueueKey = 0x1234;
  static constexpr std::uint32_t kMostInline = 96;
  static constexpr std::uint32_t kRemoteRights =
      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  static Gid group() { return Gid::from_ipv4(0xef000001); }

  /// Both leave the QP in INIT. The second takes over the QP of one that was reset.
  Endpoint(Process& process, ibv_qp_type type);
  explicit Endpoint(Endpoint* predecessor);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  Process& process() const { return process_; }
  ibv_qp_type type() const { return type_; }
  Qpn number() const { return number_; }
  QpModel& model() { return *model_; }
  Endpoint* peer() const { return peer_; }
  /// Where its messages may land. Only an XRC receive QP has more than one.
  const std::vector<Rq*>& receive_queues() const { return receive_queues_; }
  std::optional<Window>& window() { return window_; }
  Word& word_at(Process& target);
  ibv_ah_attr address_of(const Gid& destination) const;

  bool is_open() const { return qp_ != nullptr; }
  bool is_down() const override { return !is_open() || qp_->state() == IBV_QPS_ERR; }
  bool may_send() const { return is_open() && is_started_ && type_ != IBV_QPT_XRC_RECV; }
  bool may_complete() const { return is_open() || type_ == IBV_QPT_XRC_RECV; }
  bool allows(std::uint32_t right) const { return (right & withheld_right_) == 0; }
  bool is_in_group() const { return is_in_group_; }
  bool is_reset() const { return idle_qp_ != nullptr; }
  bool may_be_reset() const;
  bool is_busy() const { return is_open() && qp_->pending_sends() != 0; }

  // ---- Connecting ----

  static void pair(Endpoint& a, Endpoint& b);
  /// Takes both to RTR, and at least `a` on to RTS.
  static void connect(Endpoint& a, Endpoint& b);
  void open_for_datagrams(bool joins_group);
  void add_receive_queue(Rq& queue) { receive_queues_.push_back(&queue); }
  /// Only a QP that has failed may refuse. Returns whether it was done.
  bool modify(ibv_qp_state state, ibv_qp_attr attributes = {}, int mask = 0);
  /// For one that has been taken to RTS from outside.
  void start() { is_started_ = true; }

  // ---- Work ----

  /// Checks that the QP agrees.
  bool is_full();
  bool has_one_slot_left() const { return model_->outstanding().size() + 1 == capacity_; }
  void post(const ibv_send_wr& request);
  void transmit();
  void poll();
  /// Takes the QP on to RTS, from RTR, SQE, or SQD once it has drained.
  void resume();
  void drain();
  /// Tells the model how things stand, as the QP runs out of retries.
  void note_silence();

  // ---- Ending ----

  void stop();
  /// Stops it, and checks that everything it had is flushed.
  void wind_down();
  void destroy();
  void reset();
  void check_outcome();
  /// Lets go of all buffers.
  void forget();

 private:
  /// A QP keeps its listener through a reset.
  struct Relay final : transport::Listener {
    void on_async_event(ibv_event_type type) override { endpoint->on_event(type); }
    Endpoint* endpoint = nullptr;
  };

  std::uint32_t mishaps() const override;
  bool is_network_faithful() const override { return world_.network.is_faithful(); }

  void begin(Rq* shared_receives);
  void ready_to_receive(ibv_mtu mtu);
  void ready_to_send();
  void on_event(ibv_event_type type);
  void let_go();

  Process& process_;
  World& world_;
  ibv_qp_type type_;
  std::shared_ptr<Relay> relay_;
  Cq* send_cq_;
  Cq* receive_cq_;
  std::optional<Cq> tiny_cq_;
  adapter::Handle handle_ = 0;
  /// Null once it is destroyed or reset.
  transport::QueuePair* qp_ = nullptr;
  /// The QP, from its reset until a successor takes it.
  transport::QueuePair* idle_qp_ = nullptr;
  Qpn number_;
  std::uint32_t capacity_ = 0;
  std::optional<QpModel> model_;
  std::optional<Rq> own_receives_;
  std::vector<Rq*> receive_queues_;
  std::optional<Window> window_;
  std::map<std::uint32_t, Word> words_;

  Endpoint* peer_ = nullptr;
  Psn first_psn_;
  std::uint8_t read_depth_ = 0;
  std::uint32_t withheld_right_ = 0;
  bool is_started_ = false;
  bool is_in_group_ = false;
  bool is_draining_ = false;
  bool is_wound_down_ = false;
  bool has_reached_last_receive_ = false;
};

}  // namespace softhca::torture
