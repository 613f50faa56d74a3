#include "block/remote_disk.hpp"

#include <algorithm>
#include <utility>

#include "core/base/words.hpp"
#include "rtrs/text.hpp"
#include "rtrs/thread.hpp"

namespace softhca::block {
namespace {

/// A change that finds this much unflushed waits for a flush.
constexpr std::size_t kMostUnflushed = std::size_t{64} << 20;
/// Enough for a partition table, or the superblock of ext4, XFS or Btrfs.
constexpr std::uint64_t kSampleSize = std::uint64_t{128} * 1024;
/// How long the last flush may take on a server that is still there.
constexpr int kLastFlushSeconds = 30;

/// Why a request with this result stops the mapping, or null.
const char* reason_to_stop(int error) {
  if (error == kOtherWriterError) return "another writer has modified its file";
  return error == ESTALE ? "its file has been renamed, deleted, replaced or truncated" : nullptr;
}

/// For a request that is part of restoring the session.
rtrs::Error failure_to_restore(const std::string& what, int error) {
  const char* const reason = reason_to_stop(error);
  return reason != nullptr ? rtrs::Error{ESTALE, reason} : rtrs::failure_to(what, error);
}

}  // namespace

RemoteDisk::RemoteDisk(const MapSettings& settings, rtrs::Log on_stop)
    : log_{settings.transport.log},
      on_stop_{std::move(on_stop)},
      client_{settings},
      mode_{settings.mode},
      version_{client_.traits().version()},
      flush_count_{version_.flush_count} {
  take_sample();
  keeper_ = rtrs::start_thread("block-keeper", [this] { keep_open(); });
}

template <typename Requests>
int RemoteDisk::while_open(Requests requests) {
  for (;;) {
    std::uint64_t attempts = attempts_;
    std::shared_lock gate{gate_};
    if (has_stopped_) return ESTALE;
    if (is_open_) {
      attempts = attempts_;
      const int error = requests();
      if (const char* const reason = reason_to_stop(error)) {
        stop(reason);
        return ESTALE;
      }
      // If no path has connected since, the server's operator has closed the disk on purpose.
      if (error != ENOTCONN || !client_.has_reconnected()) return error;
    }
    gate.unlock();
    if (const int error = reopen(attempts)) return error;
  }
}

int RemoteDisk::read(rtrs::MutableBytes data, std::uint64_t offset) {
  return while_open([&] { return client_.read(data, offset); });
}

/// The flush starts at half the limit, so that the medium and the network work at the same time.
int RemoteDisk::make_room() {
  std::unique_lock lock{extents_mutex_};
  const std::size_t memory = unflushed_.memory();
  if (memory < kMostUnflushed / 2) return 0;
  if (!own_flush_.valid() || own_flush_.wait_for(rtrs::Duration{}) == std::future_status::ready) {
    own_flush_ = std::async(std::launch::async, &RemoteDisk::send_flush, this);
  }
  const std::shared_future<int> running = own_flush_;
  lock.unlock();
  const int error = memory < kMostUnflushed ? 0 : running.get();
  // That flush may have begun to wait for a path long before this change came.
  return error == ETIMEDOUT ? send_flush() : error;
}

int RemoteDisk::apply(Change change) {
  if (const int error = make_room()) return error;

  // One flush at the end is cheaper than one for each piece. Linux honours FUA on writes alone.
  // And only a flush has a reply, to tell us the flush count.
  const bool flush_follows =
      (change.flags & Io::kFua) != 0 &&
      (flush_count_ != 0 || !client_.traits().supports_fua ||
       change.operation != Operation::kWrite || change.length > transport().max_data_size());
  if (flush_follows) change.flags &= ~Io::kFua;

  const int error = while_open([&] { return remember(change, client_.apply(change)); });
  return error == 0 && flush_follows ? flush() : error;
}

int RemoteDisk::remember(const Change& change, int error) {
  const std::lock_guard lock{extents_mutex_};
  if (error == 0 && is_closing_) error = ECANCELED;  // The last flush may not cover it.
  if (error != 0) {
    unflushed_.mark_uncertain(change.offset, change.length);
    sample_.mark_uncertain(change.offset, change.length);
    return error;
  }
  if ((change.flags & Io::kFua) != 0) {
    unflushed_.erase(change.offset, change.length);
  } else {
    unflushed_.record(change);
  }
  if (change.offset < sample_size_) {
    sample_.record(
        change.part(change.offset, std::min(change.length, sample_size_ - change.offset)));
  }
  return 0;
}

bool RemoteDisk::has_unflushed() {
  const std::lock_guard lock{extents_mutex_};
  return unflushed_.memory() > 0;
}

int RemoteDisk::flush() {
  // Of two flushes that overlap, the server might tell only our own of a failure.
  std::unique_lock lock{extents_mutex_};
  const std::shared_future<int> earlier = own_flush_;
  lock.unlock();
  if (earlier.valid()) earlier.wait();
  return send_flush();
}

/// The server's word that it has no write cache is not taken: before 5.11, Linux never says it has.
int RemoteDisk::send_flush() {
  return while_open([&] {
    std::unique_lock lock{extents_mutex_};
    const std::uint64_t covered = unflushed_.sequence();
    lock.unlock();
    std::uint64_t count = flush_count_;
    const int error = client_.flush(count);
    if (!reached_disk(error)) return error;
    lock.lock();
    flush_count_ = std::max(flush_count_.load(), count);
    if (error != 0) flush_error_ = error;
    if (flush_error_ == 0) unflushed_.erase_through(covered);
    return flush_error_;
  });
}

int RemoteDisk::reopen(std::uint64_t attempts) {
  const std::lock_guard gate{gate_};
  if (attempts_ == attempts && !has_stopped_) {
    const int earlier = std::exchange(reopen_error_, 0);
    try {
      restore(mode_);
    } catch (const rtrs::Error& error) {
      if (error.code() == ESTALE) {
        stop(error.what());
      } else if (error.code() != ENOTCONN || !client_.has_reconnected()) {
        reopen_error_ = error.code();
        if (log_ && reopen_error_ != earlier && reopen_error_ != ECANCELED) log_(error.what());
      }  // Otherwise the session has been lost once more, and the caller tries again.
    }
    ++attempts_;
  }
  return reopen_error_ == 0 || reopen_error_ == ETIMEDOUT ? reopen_error_ : ENOTCONN;
}

void RemoteDisk::become_writer(AccessMode mode) {
  if (mode_ == mode) return;
  const std::lock_guard gate{gate_};
  if (mode_ == mode || has_stopped_) return;
  if (const int error = client_.close()) throw rtrs::failure_to("reach the server", error);
  restore(mode);
  mode_ = mode;
  take_sample();
}

void RemoteDisk::restore(AccessMode mode) {
  is_open_ = false;
  const DiskVersion found = open_same_disk(mode).version();
  if (found.flush_count < flush_count_) {
    throw rtrs::Error{ESTALE, "it has been rolled back, and writes that were flushed are lost"};
  }

  // Unless the server can tell that nobody else has written, nothing that differs is overwritten.
  const bool is_sole_writer =
      version_.generation != 0 && found.generation == version_.generation && !found.is_shared;
  if (!is_sole_writer) {
    require_content(unflushed_,
                    "writes that were not flushed have been lost, or overwritten by "
                    "another writer");
    require_content(sample_, "it has been replaced, or another writer has had it meanwhile");
  }
  // Even what reads back right may be in a cache that has failed to write it.
  for (const Change& change :
       is_sole_writer ? unflushed_.changes() : unflushed_.certain_changes()) {
    if (const int error = client_.apply(change)) {
      throw failure_to_restore("send unflushed writes again", error);
    }
  }
  flush_error_ = 0;
  version_ = found;
  flush_count_ = found.flush_count;
  is_open_ = true;
}

OpenReply RemoteDisk::open_same_disk(AccessMode mode) {
  OpenReply found;
  try {
    found = client_.open(mode, version_);
  } catch (const rtrs::Error& error) {
    const bool was_writer = mode_ != AccessMode::kReadOnly;
    if (error.code() != ESTALE && (error.code() != EPERM || !was_writer)) throw;
    // The refusal does not say what differs, but a reader may look.
    try {
      require_same_disk(client_.open(AccessMode::kReadOnly, {}));
    } catch (const rtrs::Error& difference) {
      if (difference.code() == ESTALE) throw;
    }
    throw rtrs::Error{ESTALE, "another writer has had it meanwhile"};
  }
  require_same_disk(found);
  return found;
}

void RemoteDisk::require_same_disk(const OpenReply& found) const {
  const auto require_equal = [](const std::string& what, std::uint64_t was, std::uint64_t is) {
    if (was == is) return;
    throw rtrs::Error{ESTALE, "it is no longer the same disk: its " + what + " has changed from " +
                                  std::to_string(was) + " to " + std::to_string(is) + " bytes"};
  };
  require_equal("size", size(), found.size());
  require_equal("block size", block_size(), found.logical_block_size);
  if (version_.file != 0 && found.version().file != version_.file) {
    throw rtrs::Error{ESTALE, "it is no longer the same disk: another file has replaced it"};
  }
}

void RemoteDisk::require_content(const ExtentMap& expected, const char* otherwise) {
  constexpr std::uint64_t kStep = 1U << 20;
  std::vector<std::uint8_t> found;
  for (const Change& change : expected.certain_changes()) {
    for (std::uint64_t done = 0; done < change.length; done += kStep) {
      found.resize(std::min(kStep, change.length - done));
      if (const int error = client_.read(found, change.offset + done)) {
        throw failure_to_restore("read back " + quote_word(client_.name()), error);
      }
      const bool is_right =
          change.data.empty() ? std::ranges::count(found, 0) == std::ssize(found)
                              : std::ranges::equal(found, change.data.subspan(done, found.size()));
      if (!is_right) throw rtrs::Error{ESTALE, otherwise};
    }
  }
}

void RemoteDisk::take_sample() {
  // In the other modes, another writer may rightly change the disk at any time.
  if (mode_ != AccessMode::kReadWrite || version_.generation != 0) return;
  sample_size_ = std::min(size(), kSampleSize);
  std::vector<std::uint8_t> start(sample_size_);
  if (client_.read(start, 0) == 0) sample_.record({.length = sample_size_, .data = start});
}

void RemoteDisk::stop(const std::string& reason) {
  const std::lock_guard lock{keeper_mutex_};
  if (has_stopped_) return;
  has_stopped_ = true;
  stop_reason_ = reason;
  on_stop_("the mapping of " + quote_word(client_.name()) + " has stopped: " + reason +
           "; every request fails until it is mapped again");
  keeper_changed_.notify_all();
}

std::string RemoteDisk::stop_reason() const {
  const std::lock_guard lock{keeper_mutex_};
  return stop_reason_;
}

/// A server that has restarted must hear of us even while there is no I/O, or it would give the
/// disk to another writer.
void RemoteDisk::keep_open() {
  std::unique_lock lock{keeper_mutex_};
  while (!keeper_changed_.wait_for(lock, std::chrono::milliseconds{250},
                                   [this] { return is_closing_ || has_stopped_; })) {
    lock.unlock();
    if (!is_open_ || client_.has_reconnected()) while_open([this] { return client_.probe(); });
    lock.lock();
  }
  lock.unlock();
  if (is_closing_ && has_unflushed()) flush();
  {
    const std::shared_lock gate{gate_};
    client_.close();
  }
  lock.lock();
  is_closed_ = true;
  keeper_changed_.notify_all();
}

bool RemoteDisk::close() {
  std::unique_lock lock{keeper_mutex_};
  if (is_closing_) return true;
  is_closing_ = true;
  keeper_changed_.notify_all();
  for (int second = 0; second < kLastFlushSeconds; ++second) {
    if (keeper_changed_.wait_for(lock, std::chrono::seconds{1}, [this] { return is_closed_; }))
      break;
    const auto is_up = [](const auto& path) { return path.state == rtrs::PathState::kConnected; };
    if (!has_unflushed() || std::ranges::none_of(transport().paths(), is_up)) break;
  }
  lock.unlock();
  transport().cancel();
  keeper_.join();
  return !has_unflushed();
}

}  // namespace softhca::block
