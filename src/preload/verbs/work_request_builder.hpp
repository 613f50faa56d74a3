// The ibv_wr_* way of posting: a program builds a batch call by call, and then posts all or none.
#pragma once

#include <optional>
#include <span>

#include "core/device/profile.hpp"
#include "core/queues/request_ring.hpp"
#include "os/spin_lock.hpp"

namespace softhca::preload {

inline constexpr std::uint32_t kAtomicWriteSize = 8;

/// Refuses `send_ops_flags` that a QP of this type, on this device, cannot honour.
Result<> check_send_operations(std::uint64_t operations, ibv_qp_type type,
                               const adapter::Profile& profile);

/// Keeps the batch apart from the send queue, since the program may call other verbs meanwhile.
class WorkRequestBuilder {
 public:
  /// Fills in the function table of `qp`. `is_shared` is false in a thread domain.
  WorkRequestBuilder(ibv_qp_ex& qp, std::uint64_t operations, const ibv_qp_cap& capacities,
                     bool is_shared);

  void start();
  int complete();
  void abort();

  /// Begins a request, with the identifier and flags that the program has left in the QP.
  ibv_send_wr& add(ibv_wr_opcode opcode, std::uint64_t operation);
  /// The request that was begun last. After a fault, one that will not be posted.
  ibv_send_wr& current() { return staged().wr; }
  void set_buffers(std::span<const ibv_sge> buffers);
  void set_inline_data(std::span<const ibv_data_buf> buffers);

 private:
  /// A request, which its SGEs or inline data follow.
  struct Staged {
    ibv_send_wr wr;
    ibv_sge inline_data;
  };

  Staged& staged();
  /// The first fault is what ibv_wr_complete() reports.
  void note_fault(const tl::unexpected<Refusal>& fault);
  int post();

  ibv_qp_ex& qp_;
  std::uint64_t operations_;
  ibv_qp_cap capacities_;
  bool is_shared_;
  std::uint32_t count_ = 0;
  transport::RequestRing<Staged> batch_;
  std::optional<Refusal> fault_;
  SpinLock lock_;
};

}  // namespace softhca::preload
