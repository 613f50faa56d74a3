#include "runtime/directory/peer_channel.hpp"

#include <thread>

#include "os/clock.hpp"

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

bool will_pass(int error) { return error == EAGAIN || error == ETOOMANYREFS; }

}  // namespace

PeerChannel::PeerChannel(Descriptor socket, EventLoop& loop, EventLoop::Alarm& retry,
                         const std::atomic<adapter::Block>& self)
    : socket_{std::move(socket)},
      loop_{loop},
      retry_{retry},
      self_{self},
      process_{peer_process(socket_)} {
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
    if (!will_pass(error)) return error;
    has_queue_ = true;
    await_end_of(error);
  }
  std::uint32_t& queued = queued_[static_cast<std::size_t>(topic)];
  if (queued == queue_limit_of(topic)) return EAGAIN;

  std::vector<std::uint8_t> body{first.begin(), first.end()};
  body.insert(body.end(), second.begin(), second.end());
  queue_.push_back({topic, std::move(body), std::move(enclosure)});
  ++queued;
  return 0;
}

bool PeerChannel::send_queued() {
  if (!has_queue_) return true;
  const std::scoped_lock lock{queue_mutex_};
  for (; !queue_.empty(); queue_.pop_front()) {
    const Frame& frame = queue_.front();
    const int error = transmit(frame.topic, frame.body, {}, frame.enclosure);
    if (will_pass(error)) {
      await_end_of(error);
      return false;
    }
    --queued_[static_cast<std::size_t>(frame.topic)];
  }
  has_queue_ = false;
  await_end_of(0);
  return true;
}

/// `obstacle` is the errno that keeps the first frame in the queue, or 0. Needs `queue_mutex_`.
void PeerChannel::await_end_of(int obstacle) {
  const bool was_stalled = is_stalled_.exchange(obstacle == ETOOMANYREFS);
  if (is_stalled_ && !was_stalled) retry_.set(now() + kRestWhenStalled);
  loop_.watch_for_room(socket_, obstacle == EAGAIN);
}

int PeerChannel::wait_while_stalled() {
  // The descriptors in transit may be waiting for hundreds of processes to get a processor.
  constexpr Duration kPatience = 30s;
  // That thread takes in the descriptors for which other processes are waiting.
  if (loop_.is_own_thread()) return 0;
  for (const Instant deadline = now() + kPatience; is_stalled_ && !is_gone(); send_queued()) {
    if (now() > deadline) return ETOOMANYREFS;
    std::this_thread::sleep_for(kRestWhenStalled);
  }
  return 0;
}

}  // namespace softhca::runtime
