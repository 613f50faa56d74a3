#include "sim/network/transmitter.hpp"

#include <utility>

namespace softhca::sim {
namespace {

template <typename T>
T take_front(std::deque<T>& queue) {
  T first = std::move(queue.front());
  queue.pop_front();
  return first;
}

}  // namespace

Transmitter::Transmitter(Scheduler& scheduler, const Cable& cable, Owner& owner)
    : scheduler_{scheduler},
      cable_{cable},
      owner_{owner},
      free_{scheduler, [this] { serve(); }},
      arrival_{scheduler, [this] { deliver(); }},
      signal_{scheduler, [this] { obey_signals(); }} {}

void Transmitter::send(FramePtr frame) {
  if (frame->is_control) {
    control_.push_back(std::move(frame));
  } else {
    queued_bytes_ += frame->wire_size();
    data_.push_back(std::move(frame));
  }
  serve();
}

bool Transmitter::is_idle() {
  const bool is_busy = scheduler_.now() < busy_until_ || !control_.empty() || !data_.empty();
  if (!is_busy && !is_paused_) return true;
  is_awaited_ = true;
  if (is_busy) free_.ring_by(busy_until_);
  return false;
}

void Transmitter::serve() {
  if (scheduler_.now() >= busy_until_) {
    if (!control_.empty()) {
      launch(take_front(control_));
    } else if (is_paused_) {
      return;
    } else if (!data_.empty()) {
      FramePtr frame = take_front(data_);
      queued_bytes_ -= frame->wire_size();
      sent_bytes_ += frame->wire_size();
      owner_.on_departure(*this, *frame);
      launch(std::move(frame));
    } else {
      const bool was_awaited = std::exchange(is_awaited_, false);
      if (was_awaited) owner_.on_idle();
      return;
    }
  }
  if (is_awaited_ || !control_.empty() || !data_.empty()) free_.ring_by(busy_until_);
}

void Transmitter::launch(FramePtr frame) {
  const double nanoseconds = frame->wire_size() * 8e9 / cable_.rate + unspent_nanoseconds_;
  const Duration whole{static_cast<std::int64_t>(nanoseconds)};
  unspent_nanoseconds_ = nanoseconds - static_cast<double>(whole.count());
  busy_until_ = scheduler_.now() + whole;
  travelling_.push_back({busy_until_ + cable_.delay, std::move(frame)});
  arrival_.ring_by(travelling_.front().arrival);
}

void Transmitter::deliver() {
  FramePtr frame = take_front(travelling_).frame;
  if (!travelling_.empty()) arrival_.ring_by(travelling_.front().arrival);
  far_end_->accept(std::move(frame));
}

void Transmitter::signal_pause(bool pauses) {
  signals_.push_back({scheduler_.now() + cable_.delay, pauses});
  signal_.ring_by(signals_.front().arrival);
}

void Transmitter::obey_signals() {
  is_paused_ = take_front(signals_).pauses;
  if (!signals_.empty()) signal_.ring_by(signals_.front().arrival);
  serve();
}

}  // namespace softhca::sim
