#pragma once

#include <atomic>

#include "core/lossy/silence_judge.hpp"
#include "runtime/links/udp/backlog.hpp"
#include "runtime/links/udp/busy_notice.hpp"

namespace softhca::runtime {

/// What the far end of one link has said in its notices. Any thread may call any function.
class PeerLoad {
 public:
  void take(const BusyNotice& notice, Instant now) {
    if (notice.lag != Duration{}) {
      lag_ = notice.lag;
      lag_heard_at_ = now;
    }
    if (notice.has_overflowed) ++overflows_;
    if (notice.confirms_overflow) unconfirmed_drops_ = kNone;
  }

  /// The peer is being told that our socket's count of drops has reached `drops`. Later ones excuse
  /// no silence until it has confirmed that, or a flood here would hide its death.
  void await_confirmation(std::uint32_t drops) {
    std::int64_t none = kNone;
    unconfirmed_drops_.compare_exchange_strong(none, drops);
  }

  /// Adds what is known of our own socket.
  transport::LinkLoad link_load(const BacklogMeter& backlog, std::uint32_t drops) const {
    const std::int64_t unconfirmed = unconfirmed_drops_;
    const auto own = static_cast<std::uint32_t>(unconfirmed == kNone ? drops : unconfirmed);
    return {backlog.read_until(), backlog.lag(), lag_, lag_heard_at_, overflows_ + own};
  }

 private:
  static constexpr std::int64_t kNone = -1;

  std::atomic<Duration> lag_{};
  std::atomic<Instant> lag_heard_at_{};
  std::atomic<std::uint32_t> overflows_ = 0;
  std::atomic<std::int64_t> unconfirmed_drops_ = kNone;
};

}  // namespace softhca::runtime
