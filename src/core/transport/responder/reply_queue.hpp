#pragma once

#include <vector>

#include "core/transport/qp_context.hpp"
#include "core/transport/responder/placement.hpp"

namespace softhca::transport {

/// A read, atomic or flush that a responder has accepted, and how far it has got with the answer.
struct Reply {
  wire::Kind kind{};
  Psn first_psn;
  std::uint32_t packets = 0;
  std::uint32_t message_count = 0;
  /// What an atomic found. It is sent again for a duplicate, which must never be executed.
  std::uint64_t found = 0;

  bool is_due = false;
  bool was_answered = false;
  /// What is still to be sent.
  bool is_at_start = false;
  Psn next_psn;
  Key key;
  std::uint32_t remaining = 0;
  std::uint64_t address = 0;
  std::uint32_t xrc_srq = 0;

  /// Makes the answer to `request`, the original or a duplicate, due.
  void schedule(const wire::Header& request);
};

/// A responder's latest `max_dest_rd_atomic` replies.
class ReplyQueue {
 public:
  /// Forgets all replies.
  void set_depth(std::uint32_t depth);
  std::uint32_t depth() const { return depth_; }

  /// Whether the oldest can be forgotten to make room for another.
  bool has_room() const;
  Reply& add();

  /// Schedules the answer to a duplicate request, unless it fits no reply that is remembered.
  void repeat(const wire::Header& request, std::uint32_t packets);

  /// The oldest reply that is due, or null.
  Reply* next_due() {
    for (; first_due_ != added_; ++first_due_) {
      if (at(first_due_).is_due) return &at(first_due_);
    }
    return nullptr;
  }
  void cancel_all() { first_due_ = added_; }

 private:
  Reply& at(std::uint64_t position) { return replies_[position & mask_]; }
  std::uint64_t oldest() const { return added_ - std::min<std::uint64_t>(added_, depth()); }

  std::vector<Reply> replies_;
  std::uint32_t depth_ = 0;
  std::uint32_t mask_ = 0;
  std::uint64_t added_ = 0;
  std::uint64_t first_due_ = 0;
};

}  // namespace softhca::transport
