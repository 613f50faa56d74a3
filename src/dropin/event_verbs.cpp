#include "dropin/event_verbs.hpp"

#include <thread>

#include <fmt/format.h>

#include "dropin/process_device.hpp"
#include "host/clock.hpp"

namespace softhca::dropin {
namespace {

/// An object's two counts of asynchronous events.
struct EventCounts {
  std::atomic<std::uint32_t>* taken = nullptr;
  std::uint32_t* acknowledged = nullptr;
};

/// Null for an event of the port or the device.
EventCounts counts_for(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return {&behind(event.element.cq).async_events_taken,
              &event.element.cq->async_events_completed};
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return {&behind(event.element.srq).async_events_taken, &event.element.srq->events_completed};
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return {&behind(event.element.qp).async_events_taken, &event.element.qp->events_completed};
    default: return {};
  }
}

void await_acknowledgements(EventCounts counts, const char* verb, const char* remedy) {
  constexpr Duration kPatience = 2s;
  const auto missing = [&] {
    return static_cast<std::int32_t>(*counts.taken - std::atomic_ref{*counts.acknowledged}.load());
  };
  const host::NoCancel guard;
  for (Instant complaint = host::now() + kPatience; missing() > 0;) {
    if (host::now() > complaint) {
      process_device()->log().notice(
          fmt::format("{} is waiting for {} events that were taken to be acknowledged with {}",
                      verb, missing(), remedy));
      complaint = kNever;
    }
    std::this_thread::sleep_for(complaint == kNever ? 10ms : 100us);
  }
}

void settle_async_events(ibv_context* context, EventCounts counts, const char* verb) {
  Context::of(context).async_events().withdraw(
      [&](const ibv_async_event& event) { return counts_for(event).taken == counts.taken; });
  await_acknowledgements(counts, verb, "ibv_ack_async_event");
}

}  // namespace

void CompletionQueue::on_completion_event() {
  if (channel != nullptr) behind(channel).events.push(this);
}

void CompletionQueue::on_async_event(ibv_event_type type) {
  Context::of(context).async_events().push({{.cq = this}, type});
}

void SharedReceiveQueue::on_async_event(ibv_event_type type) {
  Context::of(context).async_events().push({{.srq = this}, type});
}

void QueuePair::on_async_event(ibv_event_type type) {
  Context::of(context).async_events().push({{.qp = this}, type});
}

void settle_events(CompletionQueue& cq) {
  if (cq.channel != nullptr) {
    behind(cq.channel).events.withdraw([&](const CompletionQueue* event) { return event == &cq; });
    await_acknowledgements({&cq.completion_events_taken, &cq.comp_events_completed},
                           "ibv_destroy_cq", "ibv_ack_cq_events");
  }
  settle_async_events(cq.context, {&cq.async_events_taken, &cq.async_events_completed},
                      "ibv_destroy_cq");
}

void settle_events(SharedReceiveQueue& srq) {
  settle_async_events(srq.context, {&srq.async_events_taken, &srq.events_completed},
                      "ibv_destroy_srq");
}

void settle_events(QueuePair& qp) {
  settle_async_events(qp.context, {&qp.async_events_taken, &qp.events_completed}, "ibv_destroy_qp");
}

SOFTHCA_VERB ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return object_or_null(__func__, [&]() -> Result<ibv_comp_channel*> {
    SOFTHCA_TRY(require(context, "the context"));
    auto channel = std::make_unique<CompletionChannel>();
    const auto descriptor = channel->events.open();
    SOFTHCA_TRY(descriptor);
    channel->context = context;
    channel->fd = *descriptor;
    return channel.release();
  });
}

SOFTHCA_VERB int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return error_number(__func__, [&]() -> Result<> {
    SOFTHCA_TRY(require(channel, "the channel"));
    if (channel->fd < 0) return bad_value("the channel", 0, "it has been destroyed");
    if (const int users = std::atomic_ref{channel->refcnt}.load(); users != 0) {
      return refuse(EBUSY, refusal::InUse{"completion channel", static_cast<unsigned>(users)});
    }
    behind(channel).events.close();
    channel->fd = -1;
    retire(behind(channel));
    return {};
  });
}

SOFTHCA_VERB int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const bool taken = behind(channel).events.take([&](CompletionQueue* event) {
    ++event->completion_events_taken;
    *cq = event;
    *cq_context = event->cq_context;
  });
  return taken ? 0 : -1;
}

SOFTHCA_VERB void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  std::atomic_ref{cq->comp_events_completed} += count;
}

SOFTHCA_VERB int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const bool taken = Context::of(context).async_events().take([&](const ibv_async_event& next) {
    if (const EventCounts counts = counts_for(next); counts.taken != nullptr) ++*counts.taken;
    *event = next;
  });
  return taken ? 0 : -1;
}

SOFTHCA_VERB void ibv_ack_async_event(ibv_async_event* event) {
  const EventCounts counts = counts_for(*event);
  if (counts.acknowledged != nullptr) ++std::atomic_ref{*counts.acknowledged};
}

}  // namespace softhca::dropin
