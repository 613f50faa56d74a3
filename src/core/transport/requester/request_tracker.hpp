#pragma once

#include "core/queues/send_queue.hpp"
#include "core/transport/inspector.hpp"
#include "core/transport/qp_context.hpp"

namespace softhca::transport {

struct RequestError {
  ibv_wc_status status;
  Cause cause;
  bool found_by_peer = false;
};

/// Starts each request of a send queue once, however often it is sent, and completes them in order.
class RequestTracker {
 public:
  RequestTracker(QueuePair& qp, SendQueue queue, CompletionQueue& completions);

  SendQueue& queue() { return queue_; }
  CompletionQueue& completions() const { return completions_; }
  /// The position of the first request that has not been started.
  std::uint32_t unstarted() const { return unstarted_; }
  /// Whether every request that has been started is complete.
  bool is_drained() const { return unstarted_ == queue_.begin(); }

  /// Checks `request`, which is the next, and gives it PSNs. Returns false if it has failed or must
  /// wait.
  bool start(SendRequest& request, Psn first_psn);
  // The same in two steps, for one packet of data, whose SGEs are checked as they are read. The QP
  // must be in RTS, and have no inspector.
  static void give_one_psn(SendRequest& request, Psn psn) {
    request.first_psn = psn;
    request.packets = 1;
  }
  void count_started() { ++unstarted_; }
  /// The started request that has this PSN.
  const SendRequest& request_at(Psn psn) const;

  /// Completes the requests whose packets all precede `unacked`.
  void retire_before(Psn unacked);
  /// The same for a QP that is in RTS and has started a request, with the first turn inline.
  void retire_started_before(Psn unacked);
  /// Fails `request` if it is the oldest. Otherwise does nothing, since completions are in order,
  /// and the fault is found again once the earlier requests are complete.
  void fail_in_turn(const SendRequest& request, const RequestError& error);
  void fail_oldest(const RequestError& error);
  /// Completes every request with WR_FLUSH_ERR.
  void flush();
  Failure::Request facts_of_oldest() const;

 private:
  bool prepare(SendRequest& request);
  std::optional<RequestError> check_or_execute(SendRequest& request);
  bool passes_inspection(const SendRequest& request);
  void commit_and_retire_before(Psn unacked);
  void describe_completion(const SendRequest& oldest, ibv_wc_status status,
                           std::uint32_t vendor_err);
  void complete(const SendRequest& oldest, ibv_wc_status status, std::uint32_t vendor_err);

  QueuePair& qp_;
  Shard& shard_;
  const QpContext& context_;
  CompletionQueue& completions_;
  SendQueue queue_;
  std::uint32_t unstarted_ = 0;
  /// The inspector's verdict on the request at `unstarted_`, which may have to wait its turn.
  std::unique_ptr<Inspector::InjectedFailure> injected_;
};

}  // namespace softhca::transport
