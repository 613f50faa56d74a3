#include "sim/flow.hpp"

namespace softhca::sim {
namespace {

/// Together these fill the largest window, in far fewer packets than there are PSNs.
constexpr std::uint32_t kMessageSize = 256 << 20;
constexpr std::uint32_t kMessagesAtOnce = 5;

}  // namespace

Flow::Flow(Scheduler& scheduler, SwitchedNetwork& network, const FlowPlan& plan,
           const Endpoint::Config& config, std::size_t& unfinished)
    : scheduler_{scheduler},
      network_{network},
      plan_{plan},
      config_{config},
      unfinished_{unfinished},
      unposted_{plan.size.value_or(UINT64_MAX)},
      alarm_{scheduler, [this] { wake(); }} {
  config_.capacities = {.max_send_wr = kMessagesAtOnce, .max_recv_wr = 1, .max_send_sge = 1};
  config_.read_depth = 0;
  config_.algorithm = plan.algorithm.value_or(config.algorithm);
  config_.flow_label = plan.flow_label;
  alarm_.ring_by(plan.start);
}

void Flow::wake() {
  if (state_ == State::kWaiting) begin();
  if (state_ != State::kRunning) return;
  while (const auto completion = ends_->sender.poll_send()) {
    if (completion->status != IBV_WC_SUCCESS) return finish(State::kFailed);
    --outstanding_;
  }
  if (outstanding_ == 0 && unposted_ == 0) return finish(State::kCompleted);
  if (scheduler_.now() >= plan_.stop) return finish(State::kStopped);

  delivered();  // Keeps up with the PSN, which wraps.
  ends_->sender.notify_once([this] { alarm_.ring_by(scheduler_.now()); });
  post_more();
  alarm_.ring_by(plan_.stop);
}

void Flow::begin() {
  state_ = State::kRunning;
  ends_ = std::make_unique<Ends>(network_.host(plan_.source), network_.host(plan_.destination),
                                 config_);
  if (!ends_->receiver.connect(ends_->sender) || !ends_->sender.connect(ends_->receiver)) {
    finish(State::kFailed);
  }
}

void Flow::post_more() {
  for (; outstanding_ < kMessagesAtOnce && unposted_ != 0; ++outstanding_) {
    const std::uint32_t size = std::min<std::uint64_t>(unposted_, kMessageSize);
    ibv_sge source{.length = size, .lkey = network_.memory_of(plan_.source).value()};
    const ibv_send_wr request{.sg_list = &source,
                              .num_sge = 1,
                              .opcode = IBV_WR_RDMA_WRITE,
                              .send_flags = IBV_SEND_SIGNALED,
                              .wr{.rdma{.rkey = network_.memory_of(plan_.destination).value()}}};
    if (!ends_->sender.post(request)) return finish(State::kFailed);
    unposted_ -= size;
  }
}

void Flow::finish(State state) {
  delivered();
  ends_.reset();
  state_ = state;
  end_ = scheduler_.now();
  --unfinished_;
}

std::uint64_t Flow::delivered() {
  if (ends_) {
    const Psn expected{ends_->receiver.qp().query().rq_psn};
    packets_delivered_ += expected.since(Psn(packets_delivered_));
  }
  return std::min(packets_delivered_ * mtu_bytes(config_.mtu), plan_.size.value_or(UINT64_MAX));
}

Duration Flow::round_trip() const {
  return ends_ ? ends_->sender.qp().congestion_status().round_trip : 0ns;
}

}  // namespace softhca::sim
