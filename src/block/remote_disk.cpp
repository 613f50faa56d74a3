#include "block/remote_disk.hpp"

#include <cstring>

#include "base/words.hpp"
#include "rtrs/text.hpp"
#include "rtrs/thread.hpp"

namespace softhca::block {
namespace {

using rtrs::Direction;

rtrs::Error refusal_to_open(const std::string& name, AccessMode mode, int error) {
  std::string text = rtrs::failure_to("open " + quote_word(name) + " on the server", error).what();
  if (error == EPERM && mode != AccessMode::kReadOnly)
    text += "; another client has it open for writing";
  if (error == EROFS) text += "; try --access-mode ro";
  if (error == EINVAL && name.find("..") != std::string::npos) text += "; a name cannot hold '..'";
  return {error, text};
}

}  // namespace

RemoteDisk::RemoteDisk(const MapSettings& settings)
    : name_{settings.disk},
      mode_{settings.mode},
      log_{settings.transport.log},
      client_{settings.transport},
      traits_{open()},
      keeper_{rtrs::start_thread("block-keeper", [this] { keep_open(); })} {}

OpenReply RemoteDisk::open() {
  const auto epoch = static_cast<std::uint32_t>(client_.epoch());
  rtrs::Request request = client_.acquire();
  const auto call = [&](rtrs::Bytes message, std::size_t reply_size) {
    request.start(Direction::kRead, message, reply_size);
    if (const int error = request.wait()) throw refusal_to_open(name_, mode_, error);
    return request.buffer().first(reply_size);
  };
  const bool greeted = decode_hello_reply(call(encode(Hello{}), HelloReply::kSize)).has_value();
  const auto reply = decode_open_reply(call(encode(Open{mode_, name_}), OpenReply::kSize));
  if (!greeted || !reply || reply->logical_block_size > client_.max_data_size()) {
    throw rtrs::Error{EPROTO, "the server speaks RTRS, but not RNBD"};
  }
  size_ = reply->sectors * kSectorSize / reply->logical_block_size * reply->logical_block_size;
  binding_ = {reply->disk, epoch};
  return *reply;
}

int RemoteDisk::reopen(Binding stale) {
  const std::lock_guard lock{reopen_mutex_};
  if (binding_.load() != stale) return 0;
  // If no path has connected since, the server's operator has closed the disk on purpose.
  if (static_cast<std::uint32_t>(client_.epoch()) == stale.epoch) return ENOTCONN;
  try {
    open();
    return last_reopen_error_ = 0;
  } catch (const rtrs::Error& error) {
    if (log_ && error.code() != last_reopen_error_ && error.code() != ECANCELED) log_(error.what());
    last_reopen_error_ = error.code();
    return ENOTCONN;
  }
}

/// A server that has restarted must hear of us even while there is no I/O, or it would give the
/// disk to another writer.
void RemoteDisk::keep_open() {
  std::unique_lock lock{keeper_mutex_};
  while (!keeper_changed_.wait_for(lock, std::chrono::milliseconds{250},
                                   [this] { return is_closing_; })) {
    lock.unlock();
    reopen(binding_);
    lock.lock();
  }
  lock.unlock();
  {
    rtrs::Request request = client_.acquire();
    request.start(Direction::kWrite, encode(Close{binding_.load().disk}), 0);
  }
  lock.lock();
  is_closed_ = true;
  keeper_changed_.notify_all();
}

void RemoteDisk::close() {
  std::unique_lock lock{keeper_mutex_};
  if (std::exchange(is_closing_, true)) return;
  keeper_changed_.notify_all();
  keeper_changed_.wait_for(lock, std::chrono::seconds{1}, [this] { return is_closed_; });
  lock.unlock();
  client_.cancel();
  keeper_.join();
}

int RemoteDisk::read(rtrs::MutableBytes data, std::uint64_t offset) {
  return perform({.operation = Operation::kRead,
                  .offset = offset,
                  .length = data.size(),
                  .largest_piece = client_.max_data_size(),
                  .target = data.data()});
}

int RemoteDisk::write(rtrs::Bytes data, std::uint64_t offset, std::uint32_t flags) {
  return perform(
      {Operation::kWrite, offset, data.size(), client_.max_data_size(), flags, data.data()});
}

int RemoteDisk::discard(std::uint64_t offset, std::uint64_t length, std::uint32_t flags) {
  const std::uint64_t most = std::uint64_t{traits_.max_discard_sectors} * kSectorSize;
  return perform({Operation::kDiscard, offset, length, most, flags});
}

int RemoteDisk::write_zeroes(std::uint64_t offset, std::uint64_t length, std::uint32_t flags) {
  const std::uint64_t most = std::uint64_t{traits_.max_write_zeroes_sectors} * kSectorSize;
  return perform({Operation::kWriteZeroes, offset, length, most, flags});
}

int RemoteDisk::flush() {
  return traits_.has_write_cache ? perform({.operation = Operation::kFlush}) : 0;
}

int RemoteDisk::perform(Transfer transfer) {
  constexpr std::uint64_t kLargestPiece = 1U << 30;
  transfer.largest_piece =
      std::min(transfer.largest_piece, kLargestPiece) / block_size() * block_size();
  if (transfer.length > 0 && transfer.largest_piece == 0) return EOPNOTSUPP;

  // One flush at the end is cheaper than one for each piece. Linux honours FUA on writes alone.
  const bool flush_follows = (transfer.flags & Io::kFua) != 0 &&
                             (!traits_.supports_fua || transfer.operation != Operation::kWrite ||
                              transfer.length > transfer.largest_piece);
  if (flush_follows) transfer.flags &= ~Io::kFua;

  int error = 0;
  Binding binding{};
  do {
    binding = binding_;
    error = send_pieces(transfer, binding.disk);
  } while (error == ENOTCONN && reopen(binding) == 0);
  return error == 0 && flush_follows ? flush() : error;
}

int RemoteDisk::send_pieces(const Transfer& transfer, std::uint32_t disk) {
  constexpr std::size_t kWindow = 16;
  const bool is_flush = transfer.operation == Operation::kFlush;
  const bool has_data = transfer.source != nullptr || transfer.target != nullptr;
  const Direction direction =
      is_flush || transfer.operation == Operation::kRead ? Direction::kRead : Direction::kWrite;
  const std::uint64_t step = std::max<std::uint64_t>(transfer.largest_piece, 1);
  const std::uint64_t count = is_flush ? 1 : (transfer.length + step - 1) / step;
  const auto length_of = [&](std::uint64_t piece) {
    return static_cast<std::uint32_t>(std::min(step, transfer.length - piece * step));
  };

  std::array<std::optional<rtrs::Request>, kWindow> window;
  std::uint64_t sent = 0;
  for (std::uint64_t done = 0; done < count; ++done) {
    for (; sent < count && sent - done < kWindow; ++sent) {
      auto& request = window[sent % kWindow];
      request = sent == done ? client_.acquire() : client_.try_acquire();
      if (!request) break;
      const Io io{disk, (transfer.offset + sent * step) / kSectorSize, transfer.operation,
                  transfer.flags, length_of(sent)};
      if (transfer.source != nullptr) {
        std::memcpy(request->buffer().data(), transfer.source + sent * step, io.length);
      }
      request->start(direction, encode(io), has_data ? io.length : 0);
    }
    auto& oldest = window[done % kWindow];
    if (const int error = oldest->wait()) return error;  // The others are waited for as they go.
    if (transfer.target != nullptr) {
      std::memcpy(transfer.target + done * step, oldest->buffer().data(), length_of(done));
    }
    oldest.reset();
  }
  return 0;
}

}  // namespace softhca::block
