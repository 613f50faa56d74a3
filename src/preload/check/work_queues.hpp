#pragma once

#include <deque>
#include <map>

#include "core/errors/refusal.hpp"
#include "preload/check/regions.hpp"

namespace softhca::check {

/// The work requests that the program has posted, and whose completions it has yet to poll.
class WorkQueues {
 public:
  WorkQueues(Findings& findings, Stacks& stacks, Regions& regions)
      : findings_{findings}, stacks_{stacks}, regions_{regions} {}

  void add(const ibv_qp& qp, bool signals_all);
  void add(const ibv_srq& srq);
  void on_reset(const ibv_qp& qp);
  /// The QP is in the error state, so the adapter has let go of its buffers.
  void on_failed(std::uint32_t qp_number);
  void remove(const ibv_qp& qp);
  void remove(const ibv_srq& srq) { remove_receives(&srq); }
  void on_closed(const ibv_context* context);
  void on_exit();

  void on_send(const ibv_qp& qp, const ibv_send_wr& wr, const Stack* post);
  void on_send_queue_full(const ibv_qp& qp, const refusal::QueueFull& full, const Stack* post);
  /// `queue` is the QP or the SRQ.
  void on_receive(const void* queue, const ibv_recv_wr& wr, const Stack* post);
  void on_receive_queue_full(const void* queue, const refusal::QueueFull& full, const Stack* post);

  /// `requests` is how many the completion stands for, unsignaled ones among them.
  void on_polled(const ibv_wc& wc, std::uint32_t requests);
  void on_overrun(const ibv_cq& cq, const Stack* created);

 private:
  /// A post that found its queue full. That is a fault only if the program never tries again.
  struct Overrun {
    refusal::QueueFull full;
    const Stack* post = nullptr;
  };

  struct Send {
    std::uint64_t wr_id;
    std::uint32_t opcode;
    /// The request's share of `Pair::send_buffers`.
    std::uint32_t buffer_count;
    bool is_signaled;
    std::optional<std::uint32_t> rkey;
    const Stack* post;
  };
  struct SendBuffer {
    ibv_sge buffer;
    /// Absent if the adapter does not read it, or cannot.
    std::optional<std::uint32_t> checksum;
    RegionUse region;
  };

  struct Receives;
  /// The bytes that a posted receive may fill. They are keyed by their first, and never overlap.
  struct Claim {
    std::uintptr_t end;
    std::uint64_t wr_id;
    const Stack* post;
    const Receives* queue;
  };
  using Claims = std::map<std::uintptr_t, Claim>;

  struct Receive {
    const Stack* post;
    std::uint32_t first_lkey;
    std::vector<Claims::iterator> claims;
    std::vector<RegionUse> regions;
  };
  struct Receives {
    const ibv_context* context = nullptr;
    std::string title;
    bool is_shared = false;
    bool is_for_datagrams = false;
    std::deque<Receive> in_order;
    /// An SRQ's completions may be polled in any order, so its requests are here instead.
    std::unordered_multimap<std::uint64_t, Receive> by_id;
    Overrun overrun;
  };

  struct Pair {
    ibv_qp qp;
    const void* receive_queue;
    bool signals_all;
    bool has_failed = false;
    std::deque<Send> sends;
    std::deque<SendBuffer> send_buffers;
    /// How many of the newest `sends` were posted after the latest receive was polled.
    std::size_t unanswered = 0;
    Overrun overrun;
  };

  void retire_send(Pair& pair, const ibv_wc* completion, bool was_delivered);
  void accept_answer(Pair& pair);
  bool awaits_answer_in(const Pair& pair, const ibv_sge& buffer) const;
  void release_buffer(const Pair& pair, const Send& send, SendBuffer& sent);
  void abandon_sends(Pair& pair);
  void retire_receive(Receives& receives, const ibv_wc& wc);
  void judge_failure(const Pair& pair, const Send& send, const ibv_wc& wc);
  void claim(Extent extent, std::uint64_t wr_id, const Receives& queue, Receive& receive);
  void release_buffers(Receive& receive, bool has_completed = false);
  void clear(Receives& receives);
  void remove_receives(const void* queue);
  void settle(Overrun& overrun, const std::string& title);

  Findings& findings_;
  Stacks& stacks_;
  Regions& regions_;
  std::unordered_map<std::uint32_t, Pair> pairs_;
  std::unordered_map<const void*, Receives> receives_;
  Claims claims_;
};

}  // namespace softhca::check
