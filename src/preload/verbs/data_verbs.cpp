#include "preload/verbs/data_verbs.hpp"

#include "preload/verbs/context.hpp"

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
  runtime::DataPath& path = pair.device->data_path();
  pair.object->prefetch();
  runtime::DeviceShard& shard = path.lock(pair.object->number());

  int error = 0;
  const ibv_send_wr* last = nullptr;
  for (; wr != nullptr; wr = wr->next) {
    if (const auto posted = pair.object->post_send(*wr); !posted) [[unlikely]] {
      if (bad_wr != nullptr) *bad_wr = wr;
      error = refused("ibv_post_send", posted.error());
      break;
    }
    last = wr;
  }
  if (last == nullptr) [[unlikely]] {
    shard.unlock();
  } else {
    path.transmit_and_unlock(shard, *pair.object, pair.is_signaled_write(*last));
  }
  return error;
}

/// Posts a list of receives with `post`, and unlocks the shard.
template <typename Post>
int post_receives(const char* verb, runtime::DeviceShard& shard, ibv_recv_wr* wr,
                  ibv_recv_wr** bad_wr, Post post) {
  const std::scoped_lock lock{std::adopt_lock, shard};
  for (; wr != nullptr; wr = wr->next) {
    if (const auto posted = post(*wr); !posted) [[unlikely]] {
      if (bad_wr != nullptr) *bad_wr = wr;
      return refused(verb, posted.error());
    }
  }
  return 0;
}

[[gnu::hot, gnu::flatten]] int post_recv(ibv_qp* qp, ibv_recv_wr* wr,
                                         ibv_recv_wr** bad_wr) noexcept {
  const QueuePair& pair = behind(qp);
  if (!pair.is_live()) [[unlikely]] {
    if (bad_wr != nullptr) *bad_wr = wr;
    return refuse_dead_object("ibv_post_recv", pair);
  }
  return post_receives("ibv_post_recv", pair.device->data_path().lock(pair.object->number()), wr,
                       bad_wr,
                       [&](const ibv_recv_wr& one) { return pair.object->post_receive(one); });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  const SharedReceiveQueue& shared = behind(srq);
  if (!shared.is_live()) [[unlikely]] {
    if (bad_wr != nullptr) *bad_wr = wr;
    return refuse_dead_object("ibv_post_srq_recv", shared);
  }
  return post_receives("ibv_post_srq_recv", shared.device->data_path().lock(*shared.object), wr,
                       bad_wr,
                       [&](const ibv_recv_wr& one) { return shared.object->queue.post(one); });
}

[[gnu::hot, gnu::flatten]] int poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) noexcept {
  const CompletionQueue& polled = behind(cq);
  if (!polled.is_live()) [[unlikely]]
    return -refuse_dead_object("ibv_poll_cq", polled);
  transport::CompletionQueue& queue = polled.object->queue;
  runtime::DeviceShard& shard = polled.device->data_path().poll(*polled.object);
  int count = 0;
  while (count < wanted && !queue.empty()) completions[count++] = queue.pop().wc;
  shard.unlock();
  return count;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
  CompletionQueue& armed = behind(cq);
  if (!armed.is_live()) [[unlikely]]
    return refuse_dead_object("ibv_req_notify_cq", armed);
  armed.arm(solicited_only != 0);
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
