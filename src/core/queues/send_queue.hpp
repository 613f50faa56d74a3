#pragma once

#include "core/queues/completion_queue.hpp"
#include "core/queues/request_ring.hpp"
#include "core/queues/send_request.hpp"

namespace softhca::transport {

/// Checks and stores send requests until they are retired.
///
/// A flush request, which `ibv_send_wr` cannot express, is written as `kWrFlush` with `wr.atomic`
/// holding the address and key, the length in `compare_add`, and the scope in `swap`.
class SendQueue {
 public:
  SendQueue(ibv_qp_type type, const ibv_qp_cap& capacities, bool signals_all,
            std::uint32_t missing_opcodes);

  Result<> post(const ibv_send_wr& wr);
  /// Takes back the last `count` requests, which the requester must not have seen.
  void withdraw(std::uint32_t count);

  /// The positions of the oldest request and of the one that will be posted next.
  std::uint32_t begin() const { return oldest_; }
  std::uint32_t end() const { return posted_; }
  std::uint32_t size() const { return posted_ - oldest_; }
  bool empty() const { return oldest_ == posted_; }
  SendRequest& operator[](std::uint32_t position) const { return ring_[position]; }
  SendRequest& oldest() const {
    assert(!empty());
    return ring_[oldest_];
  }

  /// Retires the oldest request with no completion.
  void retire_silently() { ++oldest_; }
  /// Retires the oldest request, and makes `completion` free its slot and the silent ones before.
  void retire(Completion& completion) {
    completion.queue = &occupancy_;
    completion.slots = ++oldest_ - reported_;
    reported_ = oldest_;
  }

  /// Forgets all requests, with no completions.
  void clear();

 private:
  Result<> copy_data(const ibv_send_wr& wr, SendRequest& request) const;
  Result<> copy_target(const ibv_send_wr& wr, SendRequest& request) const;

  RequestRing<SendRequest> ring_;
  std::uint32_t posted_ = 0;
  std::uint32_t oldest_ = 0;
  std::uint32_t reported_ = 0;
  Occupancy occupancy_;
  std::uint32_t capacity_;
  std::uint32_t max_sges_;
  std::uint32_t max_inline_;
  ibv_qp_type type_;
  /// A bit for each opcode that may be posted.
  std::uint32_t opcodes_;
  std::uint8_t forced_flags_;
};

}  // namespace softhca::transport
