// Two connected queue pairs (QPs) in simulated time, and a program that an input steers.
#pragma once

#include <deque>

#include "core/transport/shard.hpp"
#include "core/transport/xrc/xrc_queue.hpp"
#include "target.hpp"

namespace softhca::fuzz {

/// Both QPs are in one shard and send on one link, whose owner gives the packets back to deliver().
/// It checks that no memory is touched without the right, and that each request completes once.
class Conversation final : private transport::Environment, private transport::Listener {
 public:
  /// Each field is one byte of the input.
  struct Setup {
    /// RC, UC, UD or XRC.
    std::uint8_t service = 0;
    std::uint8_t mtu = 2;
    std::uint8_t algorithm = 1;
    std::uint8_t read_depth = 4;
    std::uint8_t retries = 7;
    std::uint8_t shares_receives = 0;
    std::uint8_t has_short_cq = 0;
    std::uint8_t is_ipv6 = 0;
  };
  static constexpr std::uint8_t kServiceCount = 4;

  enum class Step : std::uint8_t { kSend, kReceive, kPoll, kWait, kChangeState, kCount };

  Conversation(const Setup& setup, std::shared_ptr<transport::Link> link);

  /// Reads one Step and its arguments.
  void act(Input& input);
  /// Reads which QP a made-up packet is for, and which of its fields to make right. Returns the
  /// path on which it would arrive.
  wire::Path aim(wire::Header& header, Input& input) const;
  /// After a batch of packets, or when the link has room again.
  void settle();
  /// Flushes the QPs, and checks that no request has been forgotten.
  void finish();

  transport::Shard& shard() { return shard_; }

  // These write the arguments of act() and aim().
  static void write_send(Seed& seed, ibv_wr_opcode opcode, std::uint16_t length);
  static void write_receive(Seed& seed);
  static void write_wait(Seed& seed);
  /// Makes everything right for the second QP.
  static void write_aim(Seed& seed);

 private:
  struct Side {
    std::optional<transport::QueuePair> qp;
    transport::AddressHandle to_peer{};
    /// Every request is signaled, so these complete in order.
    std::deque<std::uint64_t> sends;
  };

  std::shared_ptr<transport::Link> link_to(const wire::Path& /*path*/, Qpn /*qp*/) override {
    return link_;
  }
  void report(const transport::Failure& failure) override;
  Instant timestamp() override { return now_; }
  void on_async_event(ibv_event_type /*type*/) override {}

  void connect(std::size_t index, const Setup& setup);
  void post_send(std::size_t index, Input& input);
  void post_receive(transport::QueuePair& qp, Input& input);
  void poll();

  Instant now_{1h};
  std::shared_ptr<transport::Link> link_;
  congestion::Engine congestion_{{}};
  transport::Shard shard_;
  transport::CompletionQueue send_completions_;
  transport::CompletionQueue receive_completions_;
  std::optional<transport::ReceiveQueue> shared_receives_;
  std::optional<transport::XrcQueue> xrc_queue_;
  std::array<Side, 2> sides_;
  std::uint64_t requests_ = 0;
  /// The room in each receive that has not completed.
  std::map<std::uint64_t, std::uint32_t> receives_;
};

/// Every request that sends something.
inline constexpr std::array kSendOpcodes{IBV_WR_SEND,
                                         IBV_WR_SEND_WITH_IMM,
                                         IBV_WR_RDMA_WRITE,
                                         IBV_WR_RDMA_READ,
                                         IBV_WR_RDMA_WRITE_WITH_IMM,
                                         IBV_WR_ATOMIC_CMP_AND_SWP,
                                         kWrFlush,
                                         IBV_WR_ATOMIC_FETCH_AND_ADD,
                                         IBV_WR_ATOMIC_WRITE,
                                         IBV_WR_SEND_WITH_INV};

}  // namespace softhca::fuzz
