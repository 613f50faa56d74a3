#include "preload/verbs/data_verbs.hpp"

#include "preload/verbs/polling.hpp"
#include "preload/verbs/posting.hpp"

namespace softhca::preload {
namespace {

[[gnu::cold, gnu::noinline]] int refuse_dead_object(const char* verb, const ObjectHandle& handle) {
  const char* reason = "it belongs to the parent process";
  if (handle.device == nullptr) {
    reason =
        handle.issued_handle != 0 ? "it has been destroyed" : "an XRC receive QP has no queues";
  }
  return refused(verb, {EINVAL, refusal::BadValue{"the object", handle.issued_handle, reason}});
}

[[gnu::hot, gnu::flatten]] int post_send(ibv_qp* qp, ibv_send_wr* wr,
                                         ibv_send_wr** bad_wr) noexcept {
  const QueuePair& pair = behind(qp);
  if (!pair.is_live()) [[unlikely]] {
    if (bad_wr != nullptr) *bad_wr = wr;
    return refuse_dead_object("ibv_post_send", pair);
  }
  return post_sends<false>("ibv_post_send", pair, wr, bad_wr, Unobserved{});
}

/// With this apart, the usual post needs no stack frame.
[[gnu::noinline]] int wait_and_post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  const QueuePair& pair = behind(qp);
  if (!pair.is_live()) {
    if (bad_wr != nullptr) *bad_wr = wr;
    return refuse_dead_object("ibv_post_recv", pair);
  }
  pair.shard->lock();
  return post_receives("ibv_post_recv", *pair.shard, *pair.object, wr, bad_wr, Unobserved{});
}

[[gnu::hot, gnu::flatten]] int post_recv(ibv_qp* qp, ibv_recv_wr* wr,
                                         ibv_recv_wr** bad_wr) noexcept {
  const QueuePair& pair = behind(qp);
  if (!pair.is_live()) [[unlikely]]
    return wait_and_post_recv(qp, wr, bad_wr);
  runtime::DeviceShard& shard = *pair.shard;
  if (!shard.try_own_lock()) [[unlikely]]
    return wait_and_post_recv(qp, wr, bad_wr);
  return post_receives("ibv_post_recv", shard, *pair.object, wr, bad_wr, Unobserved{});
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  const SharedReceiveQueue& shared = behind(srq);
  if (!shared.is_live()) [[unlikely]] {
    if (bad_wr != nullptr) *bad_wr = wr;
    return refuse_dead_object("ibv_post_srq_recv", shared);
  }
  return post_receives("ibv_post_srq_recv", shared.device->data_path().lock(*shared.object),
                       shared.object->queue, wr, bad_wr, Unobserved{});
}

[[gnu::hot, gnu::flatten]] int poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) noexcept {
  CompletionQueue& polled = behind(cq);
  if (!polled.is_live()) [[unlikely]]
    return -refuse_dead_object("ibv_poll_cq", polled);
  return poll_completions(polled, wanted, completions, nullptr, UnobservedPoll{});
}

int req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
  CompletionQueue& armed = behind(cq);
  if (!armed.is_live()) [[unlikely]]
    return refuse_dead_object("ibv_req_notify_cq", armed);
  armed.device->data_path().arm(*armed.object, solicited_only != 0);
  return 0;
}

}  // namespace

void install_data_verbs(ibv_context_ops& operations) {
  operations.post_send = post_send;
  operations.post_recv = post_recv;
  operations.post_srq_recv = post_srq_recv;
  operations.poll_cq = poll_cq;
  operations.req_notify_cq = req_notify_cq;
}

}  // namespace softhca::preload
