#include "block/session_handler.hpp"

#include "core/base/words.hpp"
#include "rtrs/text.hpp"

namespace softhca::block {
namespace {

/// So that one client cannot take all of the server's file descriptors.
constexpr std::size_t kMaxDisksPerSession = 256;

bool has_room(const rtrs::IncomingRequest& request, std::size_t size) {
  return request.direction == rtrs::Direction::kRead && request.data.size() >= size;
}

}  // namespace

int SessionHandler::handle(const rtrs::IncomingRequest& request) {
  const auto message = decode_message(request.message);
  if (!message) return EINVAL;
  return std::visit([&](const auto& body) { return answer(body, request); }, *message);
}

int SessionHandler::answer(const Hello& hello, const rtrs::IncomingRequest& request) {
  if (!has_room(request, HelloReply::kSize)) return EINVAL;
  std::ranges::copy(encode(HelloReply{std::min(hello.version, kProtocolVersion)}),
                    request.data.begin());
  return 0;
}

int SessionHandler::answer(const Open& open, const rtrs::IncomingRequest& request) {
  if (!has_room(request, OpenReply::kSize + (open.extension ? Extension::kSize : 0))) return EINVAL;
  request.about_to_block();

  // A client opens its disks again after it has reconnected, and may find them still open.
  const std::lock_guard lock{mutex_};
  auto opened =
      std::ranges::find_if(disks_, [&](const auto& each) { return each.second.name == open.name; });
  if (opened == disks_.end()) {
    const std::string what = quote_word(open.name) + " (" + std::string{name_of(open.mode)} + ")";
    auto disk = disks_.size() < kMaxDisksPerSession ? exports_.open(session_, open)
                                                    : system_error("open another disk", EMFILE);
    if (!disk) {
      log(rtrs::failure_to("open " + what, disk.error().error).what());
      return disk.error().error;
    }
    log("opened " + what);
    opened = disks_.emplace(next_number_++, Opened{open.name, std::move(*disk)}).first;
  }
  OpenReply reply = opened->second.disk->describe();
  reply.disk = opened->first;
  if (open.extension) reply.extension = {open.extension->nonce, opened->second.disk->version()};
  std::ranges::copy(encode(reply), request.data.begin());
  return 0;
}

int SessionHandler::answer(const Io& io, const rtrs::IncomingRequest& request) {
  std::unique_lock lock{mutex_};
  const auto opened = disks_.find(io.disk);
  if (opened == disks_.end()) return ENOTCONN;
  const std::shared_ptr<Disk> disk = opened->second.disk;
  lock.unlock();

  // A write that came as an RTRS read would store whatever the chunk held before.
  const bool is_read = request.direction == rtrs::Direction::kRead;
  const bool has_reply = io.operation == Operation::kRead || io.operation == Operation::kFlush;
  if (!request.data.empty() && is_read != has_reply) return EINVAL;
  const int error = disk->execute(io, request.data, request.about_to_block);
  if (error != 0 && last_io_error_.exchange(error) != error) {
    log(rtrs::failure_to("serve a request for sector " + std::to_string(io.sector), error).what());
  }
  return error;
}

int SessionHandler::answer(const Close& close, const rtrs::IncomingRequest& /*request*/) {
  const std::lock_guard lock{mutex_};
  if (const auto closed = disks_.extract(close.disk)) {
    log("closed " + quote_word(closed.mapped().name));
  }
  return 0;
}

void SessionHandler::log(const std::string& news) const {
  if (log_) log_("session " + rtrs::printable(session_) + ": " + news);
}

}  // namespace softhca::block
