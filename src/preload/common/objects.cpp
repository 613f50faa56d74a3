#include "preload/common/objects.hpp"

#include <fmt/format.h>

#include "core/errors/names.hpp"
#include "runtime/observe/trace/tracer.hpp"

namespace softhca::preload {

void raise_event(EventQueue<ibv_async_event>& queue, const ibv_async_event& event, Qpn qp) {
  if (runtime::Tracer* tracer = runtime::Tracer::find()) {
    tracer->mark(qp != Qpn{} ? qp : runtime::kDeviceTrack, "event",
                 fmt::format("{} raised", name_of(event.event_type)));
  }
  queue.push(event);
}

void CompletionQueue::on_completion_event() {
  history.vouch_for(object->queue.size());
  if (channel != nullptr) behind(channel).events.push(this);
}

void CompletionQueue::on_async_event(ibv_event_type type) {
  if (on_overrun != nullptr && type == IBV_EVENT_CQ_ERR) on_overrun(*this);
  raise_event(*ContextBase::of(context).async_events, {{.cq = this}, type});
}

void SharedReceiveQueue::on_async_event(ibv_event_type type) {
  raise_event(*ContextBase::of(context).async_events, {{.srq = this}, type});
}

void QueuePair::on_async_event(ibv_event_type type) {
  raise_event(*ContextBase::of(context).async_events, {{.qp = this}, type}, Qpn{qp_num});
}

}  // namespace softhca::preload
