// A program's verbs objects, apart from its queue pairs.
#pragma once

#include "torture/model.hpp"
#include "torture/node.hpp"
#include "torture/world.hpp"

namespace softhca::torture {

class Process;

/// A completion queue, which hands what it is polled for to the model.
class Cq final : private transport::Listener {
 public:
  /// More than all the work queues of a process can complete.
  static constexpr std::uint32_t kAmple = 2000;

  Cq(Process& process, std::uint32_t capacity);

  /// For one that is too small on purpose.
  std::function<void()> on_overrun;

  adapter::Handle handle() const { return cq_.handle; }
  /// Returns how many completions it found.
  std::uint32_t poll(std::uint32_t most = UINT32_MAX);
  /// Empties it, and asks for an event.
  void arm(bool solicited_only);
  void resize(std::uint32_t capacity);

 private:
  void on_async_event(ibv_event_type type) override;
  void on_completion_event() override;

  Process& process_;
  adapter::Created<adapter::CqObject> cq_;
  bool wants_any_ = false;
  bool wants_solicited_ = false;
};

/// A receive queue of any kind.
class Rq final : private transport::Listener {
 public:
  /// A QP's own.
  Rq(Process& process, transport::QueuePair& qp);
  /// A shared one.
  Rq(Process& process, const std::optional<adapter::command::CreateSrq::Xrc>& xrc);

  Process& process() const { return process_; }
  Inbox& inbox() { return inbox_; }
  adapter::Handle handle() const { return srq_.handle; }
  std::uint32_t xrc_number() const { return srq_.object->xrc->number().value(); }

  /// Returns false if it is full.
  bool post();
  /// Sees to it that so many receives are waiting, if there is room.
  void stock(std::size_t count);
  /// Whether it is a shared one, and every slot has a receive that was taken and has not ended.
  bool is_exhausted() const;
  void set_limit(std::uint32_t limit);
  /// For a shared one whose QPs have gone: every receive has completed or is still there.
  void expect_no_leak();

 private:
  void on_async_event(ibv_event_type type) override;

  Process& process_;
  Inbox inbox_;
  std::uint32_t capacity_;
  transport::QueuePair* qp_ = nullptr;
  adapter::Created<adapter::SrqObject> srq_{};
  bool is_armed_ = false;
};

/// How a request names a buffer.
struct Access {
  Key key;
  /// Added to the buffer's address.
  std::uint64_t bias = 0;
};

std::vector<ibv_sge> entries_of(const Buffer& buffer, const Access& access);

class Process {
 public:
  static constexpr std::uint32_t kMostPieces = 3;

  Process(World& shared, const Node::Config& config);

  /// `right` is what the request needs. Some buffers get a region of their own that just fits.
  Access grant(Buffer& buffer, std::uint32_t right);
  /// An access that is wrong in some way. The buffer is not empty.
  Access misgrant(Buffer& buffer, std::uint32_t right);

  /// Call once its QPs have gone and the network is quiet.
  void close();

  World& world;
  Node node;
  Arena arena;
  adapter::Handle domain;
  adapter::Handle xrc_domain;
  /// Covers the arena, with every right.
  Key key;
  std::deque<Cq> cqs;
  std::optional<Rq> srq;
  std::optional<Rq> xrc_srq;

 private:
  Access add_region(Buffer& buffer, adapter::command::RegisterRegion region);

  adapter::Handle other_domain_;
};

}  // namespace softhca::torture
