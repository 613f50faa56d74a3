#include "core/transport/responder/reply_queue.hpp"

namespace softhca::transport {

void Reply::schedule(const wire::Header& request) {
  is_due = is_at_start = true;
  next_psn = request.psn;
  key = request.remote_key;
  address = request.remote_address;
  xrc_srq = request.xrc_srq;
  remaining = kind == wire::Kind::kRead ? request.length : 0;
}

void ReplyQueue::set_depth(std::uint32_t depth) {
  replies_.assign(depth != 0 ? std::bit_ceil(depth) : 0, {});
  depth_ = depth;
  mask_ = replies_.size() - 1;
  added_ = first_due_ = 0;
}

bool ReplyQueue::has_room() const {
  return added_ < depth() || (depth() != 0 && replies_[oldest() & mask_].was_answered);
}

Reply& ReplyQueue::add() {
  assert(has_room());
  Reply& reply = at(added_++);
  first_due_ = std::max(first_due_, oldest());
  return reply = {};
}

void ReplyQueue::repeat(const wire::Header& request, std::uint32_t packets) {
  // Newest first, since an old reply's PSNs come round again.
  for (std::uint64_t end = added_; end != oldest(); --end) {
    Reply& reply = at(end - 1);
    if (reply.kind == request.opcode.kind() &&
        request.psn.since(reply.first_psn) + packets <= reply.packets) {
      reply.schedule(request);
      first_due_ = std::min(first_due_, end - 1);
      return;
    }
  }
}

}  // namespace softhca::transport
