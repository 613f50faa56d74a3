#include "preload/common/objects.hpp"

namespace softhca::preload {

void CompletionQueue::on_completion_event() {
  history.promised = object->queue.size();
  if (channel != nullptr) behind(channel).events.push(this);
}

void CompletionQueue::arm(bool solicited_only) {
  runtime::EventSpin* event_spin = nullptr;
  if (channel != nullptr) {
    behind(channel).device.store(device, std::memory_order_relaxed);
    behind(channel).generation.store(generation, std::memory_order_release);
    event_spin = &behind(channel).event_spin;
  }
  device->data_path().arm(*object, solicited_only, event_spin);
}

void CompletionQueue::on_async_event(ibv_event_type type) {
  if (on_overrun != nullptr && type == IBV_EVENT_CQ_ERR) on_overrun(*this);
  ContextBase::of(context).async_events->push({{.cq = this}, type});
}

void SharedReceiveQueue::on_async_event(ibv_event_type type) {
  ContextBase::of(context).async_events->push({{.srq = this}, type});
}

void QueuePair::on_async_event(ibv_event_type type) {
  ContextBase::of(context).async_events->push({{.qp = this}, type});
}

}  // namespace softhca::preload
