#include "core/transport/requester/request_tracker.hpp"

#include <ranges>

#include "core/transport/shard.hpp"

namespace softhca::transport {

using wire::Kind;

RequestTracker::RequestTracker(QueuePair& qp, SendQueue queue, CompletionQueue& completions)
    : qp_{qp},
      shard_{qp.shard()},
      context_{qp.context()},
      completions_{completions},
      queue_{std::move(queue)} {}

bool RequestTracker::start(SendRequest& request, Psn first_psn) {
  assert(&request == &queue_[unstarted_] && unstarted_ != queue_.end());
  if (context_.attributes.qp_state != IBV_QPS_RTS) [[unlikely]]
    return false;
  give_one_psn(request, first_psn);
  // The SGEs of one packet of data are checked as they are read.
  if (!request.verb.carries_data() || request.length > context_.mtu) {
    if (!prepare(request)) return false;
  }
  if (shard_.inspector() != nullptr && !passes_inspection(request)) [[unlikely]]
    return false;
  count_started();
  return true;
}

[[gnu::noinline, gnu::flatten]] bool RequestTracker::prepare(SendRequest& request) {
  // Waiting for the earlier requests means that one which fails leaves the key as it was.
  if (request.verb.is_local() && !is_drained()) return false;
  const std::optional<RequestError> error = check_or_execute(request);
  if (error) fail_in_turn(request, *error);
  return !error;
}

/// Counts the request's packets and checks it. One that sends nothing is executed here.
inline std::optional<RequestError> RequestTracker::check_or_execute(SendRequest& request) {
  const Verb& verb = request.verb;
  constexpr std::uint64_t kWord = sizeof(std::uint64_t);
  // Providers take a longer buffer for the result of an atomic, and use its first word.
  if (verb.kind == Kind::kAtomic) request.length = std::min(request.length, kWord);
  if ((verb.kind == Kind::kAtomic || verb.kind == Kind::kAtomicWrite) && request.length != kWord) {
    return {{IBV_WC_LOC_LEN_ERR, cause::AtomicLength{request.length}}};
  }
  const std::uint32_t limit =
      context_.service == wire::Service::kUd ? context_.mtu : queue_.max_message();
  if (request.length > limit) {
    return {{IBV_WC_LOC_LEN_ERR, cause::MessageTooLong{request.length, limit}}};
  }

  request.packets = verb.kind <= Kind::kRead ? context_.packets_for(request.length) : 1;
  if (verb.is_local()) [[unlikely]] {
    if (!verb.is_executable()) {
      return {{IBV_WC_LOC_QP_OP_ERR, cause::WrongOpcode{verb.opcode, qp_.type()}}};
    }
    request.packets = 0;
    const auto done =
        request.verb.opcode == IBV_WR_BIND_MW
            ? shard_.keys().bind(request.binding, context_.self)
            : shard_.keys().invalidate(Key{request.immediate}, context_.self, Invalidator::kOwner);
    if (!done) return {{IBV_WC_MW_BIND_ERR, done.error()}};
  } else if (verb.carries_data() && request.sge_count != 0) {
    // The peer must not get the start of a message whose later SGEs are bad. Those of a read or an
    // atomic are checked only when its response arrives, as on an adapter.
    if (!SgeList{request.sges().data(), shard_.dma(), context_.self}.check(request.length)) {
      return {{IBV_WC_LOC_PROT_ERR, shard_.dma().cause()}};
    }
  }
  return std::nullopt;
}

[[gnu::cold, gnu::noinline]] bool RequestTracker::passes_inspection(const SendRequest& request) {
  if (request.verb.is_local()) return true;
  if (!injected_) {
    const bool is_datagram = context_.service == wire::Service::kUd;
    const auto verdict =
        shard_.inspector()->judge((is_datagram ? request.datagram.path : context_.path).destination,
                                  context_.self.qp, {context_.service, request.verb.only});
    if (!verdict) return true;
    injected_ = std::make_unique<Inspector::InjectedFailure>(*verdict);
  }
  const Inspector::InjectedFailure injected = *injected_;
  if (injected.status) {
    fail_in_turn(request, {*injected.status, injected.cause});
  } else if (injected.event == IBV_EVENT_CQ_ERR) {
    qp_.fail_send_completions(injected.cause);
  } else {
    qp_.report_and_fail(injected.cause, injected.event);
  }
  return false;
}

const SendRequest& RequestTracker::request_at(Psn psn) const {
  // Requests that have been started are in the order of their PSNs.
  const Psn base = queue_.oldest().first_psn;
  const auto offsets = std::views::iota(0U, unstarted_ - queue_.begin());
  const auto found = std::ranges::partition_point(offsets, [&](std::uint32_t offset) {
    const SendRequest& request = queue_[queue_.begin() + offset];
    return request.first_psn.since(base) + request.packets <= psn.since(base);
  });
  assert(found != offsets.end());
  return queue_[queue_.begin() + *found];
}

[[gnu::noinline, gnu::flatten]] void RequestTracker::retire_before(Psn unacked) {
  while (!is_drained()) {
    const SendRequest& request = queue_.oldest();
    if (!request.ends_before(unacked)) return;
    request.has(IBV_SEND_SIGNALED) ? complete(request, IBV_WC_SUCCESS, 0)
                                   : queue_.retire_silently();
  }
  if (context_.attributes.qp_state == IBV_QPS_SQD) [[unlikely]]
    qp_.on_drained();
}

void RequestTracker::retire_started_before(Psn unacked) {
  const SendRequest& request = queue_.oldest();
  if (!request.ends_before(unacked) || !request.has(IBV_SEND_SIGNALED)) [[unlikely]]
    return retire_before(unacked);
  describe_completion(request, IBV_WC_SUCCESS, 0);
  if (!completions_.commit_quietly()) [[unlikely]]
    return commit_and_retire_before(unacked);
  if (!is_drained()) [[unlikely]]
    retire_before(unacked);
}

[[gnu::noinline]] void RequestTracker::commit_and_retire_before(Psn unacked) {
  shard_.commit(completions_, false);
  retire_before(unacked);
}

void RequestTracker::fail_in_turn(const SendRequest& request, const RequestError& error) {
  if (&request == &queue_.oldest()) fail_oldest(error);
}

/// A request that fails has a completion even if it is unsignaled (InfiniBand 10.7.3.1).
[[gnu::noinline]] void RequestTracker::fail_oldest(const RequestError& error) {
  context_.count(Counter::kRequesterErrors);
  qp_.report({.status = error.status,
              .cause = error.cause,
              .found_by_peer = error.found_by_peer,
              .request = facts_of_oldest()});
  complete(queue_.oldest(), error.status, error.cause.number());
  qp_.fail_sending(error.cause);
}

void RequestTracker::flush() {
  while (!queue_.empty())
    complete(queue_.oldest(), IBV_WC_WR_FLUSH_ERR, qp_.note_flush(facts_of_oldest()));
  unstarted_ = queue_.end();
  injected_.reset();
}

void RequestTracker::complete(const SendRequest& oldest, ibv_wc_status status,
                              std::uint32_t vendor_err) {
  describe_completion(oldest, status, vendor_err);
  if (!completions_.commit_quietly()) [[unlikely]]
    shard_.commit(completions_, status != IBV_WC_SUCCESS);
}

/// Retires the request, and leaves its completion to be committed.
void RequestTracker::describe_completion(const SendRequest& oldest, ibv_wc_status status,
                                         std::uint32_t vendor_err) {
  Completion& completion = completions_.next();
  completion.wc = {.wr_id = oldest.wr_id,
                   .status = status,
                   .opcode = static_cast<ibv_wc_opcode>(oldest.verb.completion),
                   .vendor_err = vendor_err,
                   .byte_len = static_cast<std::uint32_t>(oldest.length),
                   .qp_num = context_.self.qp.value()};
  queue_.retire(completion);
}

Failure::Request RequestTracker::facts_of_oldest() const {
  const SendRequest& request = queue_.oldest();
  Failure::Request facts{request.wr_id, static_cast<ibv_wr_opcode>(request.verb.opcode),
                         request.length};
  if (request.verb.is_local()) return facts;
  if (!request.has(IBV_SEND_INLINE) && !request.sges().empty()) facts.sge = request.sges().front();
  if (request.verb.kind != Kind::kSend) {
    facts.target = {.addr = request.remote.address, .lkey = request.remote.key.value()};
  }
  return facts;
}

}  // namespace softhca::transport
