// How far the readers of a socket are behind. Any thread can find that out without a lock, since
// the thread that holds one may be the reason.
#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "core/base/time.hpp"
#include "runtime/links/udp/udp_reader.hpp"

namespace softhca::runtime {

/// A socket and its readers at one moment. A round is one read, and the delivery of what it gave.
struct BacklogSample {
  /// As the kernel counts them, with its overhead.
  std::uint32_t queued_bytes = 0;
  std::uint32_t drops = 0;
  /// Advances when a round begins and when it ends.
  std::uint64_t round = 0;
  std::uint64_t last_empty_round = 0;
  /// Of all rounds that have ended. It is less than the kernel counted for the same packets.
  std::uint64_t delivered_bytes = 0;

  bool is_in_round() const { return round % 2 != 0; }
};

/// Counts the rounds of one reader at a time.
class BacklogGauge {
 public:
  void begin_round() { advance(round_, 1); }
  void end_round(std::span<const Datagrams> reads);

  BacklogSample sample(const Descriptor& socket) const;

 private:
  static void advance(std::atomic<std::uint64_t>& count, std::uint64_t by) {
    count.store(count.load(std::memory_order_relaxed) + by, std::memory_order_release);
  }

  std::atomic<std::uint64_t> round_ = 0;
  std::atomic<std::uint64_t> last_empty_round_ = 0;
  std::atomic<std::uint64_t> delivered_bytes_ = 0;
};

/// Follows a backlog by marking its end, and seeing when the readers pass the mark. So it gives an
/// answer for a socket that is never empty.
class BacklogMeter {
 public:
  /// `sample` must have been taken at `now` or later.
  void update(const BacklogSample& sample, Instant now);

  /// Every packet that arrived before then has been delivered.
  Instant read_until() const { return read_until_; }
  /// For how long packets have been seen to wait. It is 0 if none has since the previous update.
  Duration lag() const { return lag_; }

 private:
  struct Mark {
    BacklogSample sample;
    Instant time;
    /// How long the previous mark was seen to stand. Packets before this one waited behind it.
    Duration earlier_wait{};
    Duration wait{};
  };

  bool has_passed_mark(const BacklogSample& sample) const;

  std::optional<Mark> mark_;
  Instant read_until_{};
  Duration lag_{};
};

}  // namespace softhca::runtime
