#include "core/lossy/congestion/dcqcn.hpp"

#include <utility>

namespace softhca::congestion {

DcqcnRate::DcqcnRate(const Parameters& parameters)
    : parameters_{parameters},
      current_{parameters.dcqcn_line_rate},
      target_{parameters.dcqcn_line_rate} {}

void DcqcnRate::advance(Instant now) {
  if (const Instant due = last_cut_ + parameters_.cnp_interval; owes_cut_ && due <= now) {
    run_timers(due);
    cut(due);
  }
  run_timers(now);
}

void DcqcnRate::run_timers(Instant until) {
  if (is_limited_ && alpha_due_ <= until) {
    const auto periods = 1 + (until - alpha_due_) / parameters_.dcqcn_alpha_period;
    alpha_ *= std::pow(1 - parameters_.dcqcn_gain, periods);
    alpha_due_ += periods * parameters_.dcqcn_alpha_period;
  }
  for (; is_limited_ && increase_due_ <= until;
       increase_due_ += parameters_.dcqcn_increase_period) {
    ++timer_steps_;
    increase();
  }
}

void DcqcnRate::on_cnp(Instant now) {
  advance(now);
  // A receiver spaces the CNPs of each queue pair. This merges those of several.
  if (is_limited_ && now < last_cut_ + parameters_.cnp_interval) {
    owes_cut_ = true;
  } else {
    cut(now);
  }
}

void DcqcnRate::cut(Instant now) {
  const double floor = std::min(parameters_.dcqcn_min_rate, parameters_.dcqcn_line_rate);
  target_ = current_;
  current_ = std::max(current_ * (1 - alpha_ / 2), floor);
  alpha_ += parameters_.dcqcn_gain * (1 - alpha_);
  is_limited_ = true;
  owes_cut_ = false;
  last_cut_ = now;
  alpha_due_ = now + parameters_.dcqcn_alpha_period;
  increase_due_ = now + parameters_.dcqcn_increase_period;
  timer_steps_ = byte_steps_ = 0;
  bytes_counted_ = 0;
}

void DcqcnRate::increase() {
  const double recovery = parameters_.dcqcn_fast_recovery_steps;
  const auto [fewer, more] = std::minmax(timer_steps_, byte_steps_);
  if (fewer > recovery) {
    target_ += parameters_.dcqcn_hyper_increase * (fewer - recovery);
  } else if (more >= recovery) {
    target_ += parameters_.dcqcn_additive_increase;
  }
  target_ = std::min(target_, parameters_.dcqcn_line_rate);
  current_ = (current_ + target_) / 2;

  // Halving the distance never quite arrives. Back at the line rate, a flow starts afresh.
  constexpr double kAsGoodAsLineRate = 0.9999;
  if (current_ >= parameters_.dcqcn_line_rate * kAsGoodAsLineRate) {
    is_limited_ = false;
    current_ = target_ = parameters_.dcqcn_line_rate;
    alpha_ = 1;
  }
}

Instant DcqcnRate::on_sent(Instant now, std::uint32_t bytes) {
  advance(now);
  bytes_counted_ += bytes;
  if (is_limited_ && bytes_counted_ >= parameters_.dcqcn_increase_bytes) {
    bytes_counted_ = 0;
    ++byte_steps_;
    increase();
  }
  if (!is_limited_) return now;
  paid_until_ = std::max(paid_until_, now - parameters_.pacing_slack) +
                Duration{std::llround(bytes * 8e9 / current_)};
  return paid_until_;
}

Dcqcn::Dcqcn(const Parameters& parameters, WindowRange range, std::shared_ptr<SharedRate> shared)
    : Controller(parameters.loss_window ? range.initial : range.largest),
      shared_{std::move(shared)} {
  if (parameters.loss_window) loss_window_.emplace(parameters, range);
  set_paced(shared_->is_limited);
}

double Dcqcn::rate() const {
  const std::lock_guard lock{shared_->mutex};
  return shared_->rate.is_limited() ? shared_->rate.current() : 0;
}

Instant Dcqcn::on_sent(Instant now, std::uint32_t bytes) {
  const std::lock_guard lock{shared_->mutex};
  const Instant next = shared_->rate.on_sent(now, bytes);
  set_paced(shared_->rate.is_limited());
  shared_->is_limited.store(is_paced(), std::memory_order_relaxed);
  return next;
}

void Dcqcn::on_cnp(Instant now) {
  const std::lock_guard lock{shared_->mutex};
  shared_->rate.on_cnp(now);
  set_paced(true);
  shared_->is_limited.store(true, std::memory_order_relaxed);
}

void Dcqcn::on_round_trip(Instant /*now*/, Duration time) {
  if (loss_window_) loss_window_->on_round_trip(time);
}

void Dcqcn::on_acknowledged(std::uint32_t packets, bool /*echoes_mark*/) {
  // This is how a queue pair learns of a CNP that another one got.
  set_paced(shared_->is_limited.load(std::memory_order_relaxed));
  if (!loss_window_) return;
  loss_window_->on_acknowledged(packets);
  set_window(loss_window_->packets());
}

void Dcqcn::on_loss(const Loss& loss) {
  if (!loss_window_) return;
  loss_window_->on_loss(loss);
  set_window(loss_window_->packets());
}

}  // namespace softhca::congestion
