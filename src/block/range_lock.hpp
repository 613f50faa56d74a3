#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>

namespace softhca::block {

/// Lets threads hold ranges of a disk that do not overlap. Those that do are served in turn.
class RangeLock {
  struct Range {
    std::uint64_t start;
    std::uint64_t end;
  };

 public:
  class Guard {
   public:
    Guard(RangeLock& ranges, std::uint64_t offset, std::uint64_t length) : ranges_{ranges} {
      std::unique_lock lock{ranges.mutex_};
      ours_ = ranges.queue_.insert(ranges.queue_.end(), {offset, offset + length});
      ranges.released_.wait(lock, [this] {
        return std::none_of(ranges_.queue_.begin(), ours_, [this](const Range& earlier) {
          return earlier.start < ours_->end && ours_->start < earlier.end;
        });
      });
    }
    ~Guard() {
      const std::lock_guard lock{ranges_.mutex_};
      ranges_.queue_.erase(ours_);
      ranges_.released_.notify_all();
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

   private:
    RangeLock& ranges_;
    std::list<Range>::iterator ours_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  /// The ranges that are held or waited for, the oldest first.
  std::list<Range> queue_;
};

}  // namespace softhca::block
