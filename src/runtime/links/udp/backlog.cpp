#include "runtime/links/udp/backlog.hpp"

#include "runtime/links/udp/udp_socket.hpp"

namespace softhca::runtime {

void BacklogGauge::end_round(std::span<const Datagrams> reads) {
  constexpr std::uint64_t kLeastOverhead = 256;
  if (reads.empty()) {
    last_empty_round_.store(round_.load(std::memory_order_relaxed), std::memory_order_release);
  }
  for (const Datagrams& read : reads) advance(delivered_bytes_, read.bytes.size() + kLeastOverhead);
  advance(round_, 1);
}

BacklogSample BacklogGauge::sample(const Descriptor& socket) const {
  // The socket comes first, so that a packet which leaves it meanwhile is counted in a round.
  const ReceiveQueueState queue = state_of_receive_queue(socket);
  return {queue.bytes, queue.drops, round_, last_empty_round_, delivered_bytes_};
}

void BacklogMeter::update(const BacklogSample& sample, Instant now) {
  if (sample.queued_bytes == 0 && !sample.is_in_round()) {
    mark_.reset();
    read_until_ = now;
    lag_ = {};
    return;
  }
  if (mark_ && mark_->sample.is_in_round() && sample.round != mark_->sample.round) {
    // That round's packets had left the queue, so they do not count towards what was in it.
    ++mark_->sample.round;
    mark_->sample.delivered_bytes = sample.delivered_bytes;
  }
  if (mark_ && !has_passed_mark(sample)) {
    mark_->wait = now - mark_->time;
    lag_ = mark_->earlier_wait + mark_->wait;
    return;
  }
  if (mark_) read_until_ = mark_->time;
  mark_ = Mark{sample, now, mark_ ? mark_->wait : Duration{}};
  lag_ = {};
}

bool BacklogMeter::has_passed_mark(const BacklogSample& sample) const {
  const BacklogSample& marked = mark_->sample;
  if (marked.is_in_round()) return false;
  return sample.last_empty_round > marked.round ||
         sample.delivered_bytes - marked.delivered_bytes >= marked.queued_bytes;
}

}  // namespace softhca::runtime
