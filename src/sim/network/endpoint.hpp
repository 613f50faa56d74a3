#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "sim/network/host.hpp"

namespace softhca::sim {

/// A queue pair on a simulated host, with a completion queue for each direction.
class Endpoint final : private transport::Listener {
 public:
  struct Config {
    ibv_qp_type type = IBV_QPT_RC;
    ibv_qp_cap capacities{.max_send_wr = 64,
                          .max_recv_wr = 64,
                          .max_send_sge = 4,
                          .max_recv_sge = 4,
                          .max_inline_data = 512};
    Algorithm algorithm = Algorithm::kDcqcn;
    ibv_mtu mtu = IBV_MTU_1024;
    /// Of its own requests.
    Psn first_psn;
    std::uint8_t timeout = 14;
    std::uint8_t retry_count = 7;
    std::uint8_t rnr_retry = 7;
    std::uint8_t rnr_timer = 12;
    std::uint8_t read_depth = 4;
    std::uint32_t queue_key = 0x11111111;
    /// Switches choose among equal paths by this.
    std::uint32_t flow_label = 0;
  };

  /// Throws if the firmware refuses `config`.
  Endpoint(Host& host, const Config& config);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() override;

  /// Takes the queue pair from RESET to RTS.
  Result<> connect(const Endpoint& peer);
  Result<> move_to(ibv_qp_state state);
  wire::Path path_to(const Endpoint& peer) const;

  Result<> post(const ibv_send_wr& request) const;
  Result<> post(const ibv_recv_wr& request) const;
  std::optional<ibv_wc> poll_send() const { return poll(sends_.object->queue); }
  std::optional<ibv_wc> poll_receive() const { return poll(receives_.object->queue); }
  /// Calls `handler` once, from inside the transport, when a send request next completes.
  void notify_once(std::function<void()> handler);

  Host& host() const { return host_; }
  transport::QueuePair& qp() const { return *qp_.object->qp; }
  const std::vector<ibv_event_type>& events() const { return events_; }

 private:
  static std::optional<ibv_wc> poll(transport::CompletionQueue& queue);
  adapter::Created<adapter::CqObject> create_cq(std::uint32_t capacity);
  Result<> modify(const ibv_qp_attr& attributes, int mask);

  void on_async_event(ibv_event_type type) override { events_.push_back(type); }
  void on_completion_event() override { handler_(); }

  Host& host_;
  Config config_;
  std::vector<ibv_event_type> events_;
  std::function<void()> handler_;
  adapter::Created<adapter::CqObject> sends_;
  adapter::Created<adapter::CqObject> receives_;
  adapter::Created<adapter::QpObject> qp_;
};

}  // namespace softhca::sim
