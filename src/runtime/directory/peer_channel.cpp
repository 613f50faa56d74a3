#include "runtime/directory/peer_channel.hpp"

namespace softhca::runtime {
namespace {

std::uint32_t queue_limit_of(Topic topic) {
  switch (topic) {
    // Each holds a descriptor, and a process has a ring for each pair of shards at most.
    case Topic::kRing: return adapter::kShardCount * adapter::kShardCount;
    // A QP has one call at a time, and a connection a few messages, which it repeats if need be.
    case Topic::kCall:
    case Topic::kAnswer:
    case Topic::kCmEnvelope: return 65'536;
    default: return 1024;
  }
}

}  // namespace

PeerChannel::PeerChannel(Descriptor socket, EventLoop& loop,
                         const std::atomic<adapter::Block>& self)
    : socket_{std::move(socket)}, loop_{loop}, self_{self}, process_{peer_process(socket_)} {
  enlarge_send_buffer(socket_);
}

int PeerChannel::transmit(Topic topic, Bytes first, Bytes second,
                          const Descriptor& enclosure) const {
  const FrameHeader header{.topic = topic, .sender = static_cast<std::uint16_t>(self_.load())};
  return send_message(socket_, std::array{bytes_of(header), first, second},
                      {&enclosure, enclosure ? 1U : 0U});
}

void PeerChannel::ring_doorbell() const { transmit(Topic::kDoorbell, {}, {}, {}); }

int PeerChannel::send(Topic topic, Bytes first, Bytes second, Descriptor enclosure) {
  const std::scoped_lock lock{queue_mutex_};
  if (queue_.empty()) {
    const int error = transmit(topic, first, second, enclosure);
    if (error != EAGAIN) return error;
  }
  std::uint32_t& queued = queued_[static_cast<std::size_t>(topic)];
  if (queued == queue_limit_of(topic)) return EAGAIN;

  std::vector<std::uint8_t> body{first.begin(), first.end()};
  body.insert(body.end(), second.begin(), second.end());
  queue_.push_back({topic, std::move(body), std::move(enclosure)});
  ++queued;
  if (queue_.size() == 1) {
    has_queue_ = true;
    loop_.watch_for_room(socket_, true);
  }
  return 0;
}

bool PeerChannel::send_queued() {
  if (!has_queue_) return true;
  const std::scoped_lock lock{queue_mutex_};
  for (; !queue_.empty(); queue_.pop_front()) {
    const Frame& frame = queue_.front();
    if (transmit(frame.topic, frame.body, {}, frame.enclosure) == EAGAIN) return false;
    --queued_[static_cast<std::size_t>(frame.topic)];
  }
  has_queue_ = false;
  loop_.watch_for_room(socket_, false);
  return true;
}

}  // namespace softhca::runtime
