#pragma once

#include <deque>

#include "unit/transport/testbed.hpp"

namespace softhca::transport::testing {

/// A stream of random reliable requests from one endpoint to another, and the check that each is
/// executed once, in order, with the right bytes.
class Workload {
 public:
  Workload(Testbed& testbed, Endpoint& requester, Endpoint& responder, std::uint32_t requests);

  /// Does what the two programs would: posts some requests and receives, and polls.
  void step();
  bool is_finished() const { return completed_ == total_; }
  /// The status of the first request that failed.
  std::optional<ibv_wc_status> failure() const { return failure_; }
  /// Checks the responder's memory and completions, once the network is quiet.
  void check_outcome();

 private:
  static constexpr std::uint32_t kSlots = 32;
  static constexpr std::uint32_t kSlotSize = 24 << 10;
  /// After the slots: the word that atomics count in.
  static constexpr std::size_t kCounter = std::size_t{kSlots} * kSlotSize;

  struct Request {
    std::uint32_t number;
    ibv_wr_opcode opcode;
    bool is_signaled;
    /// What it must deliver or bring back.
    std::vector<std::uint8_t> data;

    std::size_t offset() const { return std::size_t{number % kSlots} * kSlotSize; }
  };

  Request invent();
  void post(const Request& request);
  void post_receive();
  void on_send_completion(const ibv_wc& completion);
  void check_effect(const Request& request);
  void on_receive_completion(const ibv_wc& completion);

  sim::Random& random_;
  Endpoint& requester_;
  Endpoint& responder_;
  Memory local_;
  Memory remote_;
  Memory inbox_;
  std::uint32_t total_;
  std::uint32_t posted_ = 0;
  std::uint32_t completed_ = 0;
  std::uint32_t receives_posted_ = 0;
  std::uint32_t received_ = 0;
  std::uint64_t atomics_posted_ = 0;
  std::uint64_t atomics_completed_ = 0;
  std::deque<Request> outstanding_;
  std::deque<Request> unreceived_;
  std::optional<ibv_wc_status> failure_;
};

}  // namespace softhca::transport::testing
