// DCQCN: Zhu et al., "Congestion Control for Large-Scale RDMA Deployments", SIGCOMM 2015.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "core/lossy/congestion/loss_window.hpp"

namespace softhca::congestion {

/// The paper's reaction point. Its timers are not real ones: each call first works out what they
/// would have done since the last.
class DcqcnRate {
 public:
  explicit DcqcnRate(const Parameters& parameters);

  /// Whether it is below the line rate.
  bool is_limited() const { return is_limited_; }
  double current() const { return current_; }
  double target() const { return target_; }
  double alpha() const { return alpha_; }

  void advance(Instant now);
  void on_cnp(Instant now);
  /// Returns when the bytes sent so far will have had their time.
  Instant on_sent(Instant now, std::uint32_t bytes);

 private:
  void run_timers(Instant until);
  void cut(Instant now);
  void increase();

  const Parameters& parameters_;
  bool is_limited_ = false;
  /// A CNP came too soon after the last cut, and waits for the interval to end.
  bool owes_cut_ = false;
  double current_;
  double target_;
  double alpha_ = 1;
  Instant last_cut_;
  Instant alpha_due_;
  Instant increase_due_;
  std::uint64_t bytes_counted_ = 0;
  double timer_steps_ = 0;
  double byte_steps_ = 0;
  Instant paid_until_;
};

/// Under DIP, the queue pairs of every shard that talk to one destination share this.
struct SharedRate {
  explicit SharedRate(const Parameters& parameters) : rate{parameters} {}

  std::mutex mutex;
  DcqcnRate rate;
  /// A copy that can be read without the lock.
  std::atomic<bool> is_limited = false;
};

/// DCQCN if `shared` is its own, and DIP if not. Queue pairs that share a rate take turns at it.
class Dcqcn final : public Controller {
 public:
  Dcqcn(const Parameters& parameters, WindowRange range, std::shared_ptr<SharedRate> shared);

  bool uses_marks() const override { return true; }
  bool paces_replies() const override { return true; }
  double rate() const override;

  Instant on_sent(Instant now, std::uint32_t bytes) override;
  void on_round_trip(Instant now, Duration time) override;
  void on_acknowledged(std::uint32_t packets, bool echoes_mark) override;
  void on_cnp(Instant now) override;
  void on_loss(const Loss& loss) override;

 private:
  std::shared_ptr<SharedRate> shared_;
  std::optional<LossWindow> loss_window_;
};

}  // namespace softhca::congestion
