#pragma once

#include <deque>

#include "core/transport/responder/reply_queue.hpp"
#include "core/transport/xrc/xrc_queue.hpp"

namespace softhca::transport {

/// Executes the requests of one QP whose outcome may come later: those of XRC, whose queue may be
/// in another process, and flushes, which may need a write-back. Later requests wait here
/// meanwhile.
class AsyncExecutor {
 public:
  /// A packet that has outlived its link's buffer.
  struct Kept {
    wire::Header header;
    std::vector<std::uint8_t> payload;
    std::uint32_t run_mtu;

    Arrival arrival() const { return {{header, payload}, nullptr, run_mtu}; }
  };

  AsyncExecutor(Shard& shard, Qpn qp, const XrcDomain& domain, XrcForwarder* forwarder)
      : shard_{shard}, qp_{qp}, domain_{domain}, forwarder_{forwarder} {}
  /// For the flushes of an RC QP.
  AsyncExecutor(Shard& shard, Qpn qp, Placement& placement)
      : shard_{shard}, qp_{qp}, placement_{&placement} {}

  // These return nothing while the outcome is awaited. Once it has come, the same call returns it.
  std::optional<XrcOutcome> execute(const Arrival& packet);
  std::optional<XrcOutcome> read(const Reply& reply, MutableBytes piece);

  bool is_waiting() const { return asked_ && !outcome_; }
  /// Returns false for the outcome of a request that is no longer wanted.
  bool accept(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched);

  void postpone(const Arrival& packet);
  /// The oldest request that is waiting, unless it must go on waiting.
  std::optional<Kept> next_in_turn();
  /// Whether postponed requests were lost for want of room, and all before them have been taken.
  /// It says so once.
  bool take_overflow();

  /// Forgets all requests, and frees the receive that an unfinished message holds.
  void reset();

 private:
  XrcRequest request_for(XrcRequest::Task task, const wire::Header& header) const;
  std::optional<XrcOutcome> dispatch(XrcRequest request, Bytes payload, MutableBytes fetched);
  static Kept keep(const Arrival& packet);

  Shard& shard_;
  Qpn qp_;
  XrcDomain domain_;
  XrcForwarder* forwarder_ = nullptr;
  Placement* placement_ = nullptr;

  /// The queue to which the latest message of several packets went, until it ends.
  std::optional<std::uint32_t> unfinished_at_;
  std::optional<XrcRequest> asked_;
  std::optional<XrcOutcome> outcome_;
  std::vector<std::uint8_t> fetched_;

  std::deque<Kept> postponed_;
  std::size_t postponed_bytes_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace softhca::transport
