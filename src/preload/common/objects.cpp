#include "preload/common/objects.hpp"

namespace softhca::preload {

void CompletionQueue::on_completion_event() {
  history.promised = object->queue.size();
  if (channel != nullptr) behind(channel).events.push(this);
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
