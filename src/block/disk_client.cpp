#include "block/disk_client.hpp"

#include <random>

#include "core/base/words.hpp"
#include "rtrs/text.hpp"

namespace softhca::block {
namespace {

using rtrs::Direction;

rtrs::Error refusal_to_open(const std::string& name, AccessMode mode, int error) {
  std::string text = rtrs::failure_to("open " + quote_word(name) + " on the server", error).what();
  if (error == EPERM && mode != AccessMode::kReadOnly)
    text += "; another client has it open for writing, or it is mounted or in use by qemu";
  if (error == EBUSY) text += "; a program that is reading it has locked it against writers";
  if (error == EROFS) text += "; try --access-mode ro";
  if (error == EINVAL && name.find("..") != std::string::npos) text += "; a name cannot hold '..'";
  return {error, text};
}

}  // namespace

DiskClient::DiskClient(const MapSettings& settings)
    : name_{settings.disk}, client_{settings.transport}, traits_{open(settings.mode, {})} {}

OpenReply DiskClient::open(AccessMode mode, const DiskVersion& expected) {
  epoch_ = client_.epoch();
  rtrs::Request request = client_.acquire();
  const auto call = [&](rtrs::Bytes message, std::size_t reply_size) {
    request.start(Direction::kRead, message, reply_size);
    if (const int error = request.wait()) throw refusal_to_open(name_, mode, error);
    return request.buffer().first(reply_size);
  };
  std::random_device source;
  const Extension asked{std::uniform_int_distribution<std::uint64_t>{1}(source), expected};

  const bool greeted = decode_hello_reply(call(encode(Hello{}), HelloReply::kSize)).has_value();
  auto reply = decode_open_reply(
      call(encode(Open{mode, name_, asked}), OpenReply::kSize + Extension::kSize));
  if (!greeted || !reply || reply->logical_block_size > client_.max_data_size()) {
    throw rtrs::Error{EPROTO, "the server speaks RTRS, but not RNBD"};
  }
  if (reply->extension && reply->extension->nonce != asked.nonce) reply->extension.reset();
  number_ = reply->disk;
  return *reply;
}

int DiskClient::close() {
  rtrs::Request request = client_.acquire();
  request.start(Direction::kWrite, encode(Close{number_}), 0);
  return request.wait();
}

int DiskClient::probe() {
  const std::uint64_t epoch = client_.epoch();
  std::vector<std::uint8_t> block(traits_.logical_block_size);
  const int error = read(block, 0);
  if (reached_disk(error)) epoch_ = epoch;
  return error;
}

int DiskClient::read(rtrs::MutableBytes data, std::uint64_t offset) {
  return transfer({Operation::kRead, offset, data.size()}, client_.max_data_size(), data);
}

int DiskClient::apply(const Change& change) {
  if (change.operation == Operation::kWrite) return transfer(change, client_.max_data_size());
  const std::uint64_t sectors = change.operation == Operation::kDiscard
                                    ? traits_.max_discard_sectors
                                    : traits_.max_write_zeroes_sectors;
  return transfer(change, sectors * kSectorSize);
}

int DiskClient::flush(std::uint64_t& count) {
  rtrs::Request request = client_.acquire();
  request.start(Direction::kRead, encode(Io{.disk = number_, .operation = Operation::kFlush}),
                count != 0 ? kFlushReplySize : 0);
  const int error = request.wait();
  if (error == 0 && count != 0) count = rtrs::get<std::uint64_t>(request.buffer(), 0);
  return error;
}

int DiskClient::transfer(const Change& whole, std::uint64_t most, rtrs::MutableBytes target) {
  constexpr std::size_t kWindow = 16;
  constexpr std::uint64_t kLargestPiece = 1U << 30;
  const std::uint64_t block = traits_.logical_block_size;
  const std::uint64_t step = std::min(most, kLargestPiece) / block * block;
  if (step == 0) return EOPNOTSUPP;

  const bool is_read = whole.operation == Operation::kRead;
  const bool is_write = whole.operation == Operation::kWrite;
  const bool has_data = is_read || is_write;
  const Direction direction = is_read ? Direction::kRead : Direction::kWrite;
  const std::uint64_t count = (whole.length + step - 1) / step;
  const auto length_of = [&](std::uint64_t piece) {
    return static_cast<std::uint32_t>(std::min(step, whole.length - piece * step));
  };

  std::array<std::optional<rtrs::Request>, kWindow> window;
  std::array<decltype(encode(Io{})), kWindow> messages;
  std::array<rtrs::Submission, kWindow> batch;
  std::uint64_t sent = 0;
  for (std::uint64_t done = 0; done < count; ++done) {
    std::size_t added = 0;
    for (; sent < count && sent - done < kWindow; ++sent) {
      auto& request = window[sent % kWindow];
      request = sent == done ? client_.acquire() : client_.try_acquire();
      if (!request) break;
      const Io io{number_, (whole.offset + sent * step) / kSectorSize, whole.operation, whole.flags,
                  length_of(sent)};
      if (is_write) std::copy_n(&whole.data[sent * step], io.length, request->buffer().data());
      messages[added] = encode(io);
      batch[added] = {&*request, direction, messages[added], has_data ? io.length : 0};
      ++added;
    }
    rtrs::Request::start_batch(std::span{batch}.first(added));
    auto& oldest = window[done % kWindow];
    if (const int error = oldest->wait()) return error;  // The others are waited for as they go.
    if (is_read) std::copy_n(oldest->buffer().data(), length_of(done), &target[done * step]);
    oldest.reset();
  }
  return 0;
}

}  // namespace softhca::block
