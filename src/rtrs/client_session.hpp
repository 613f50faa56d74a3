#pragma once

#include "rtrs/client_paths.hpp"
#include "rtrs/done_flag.hpp"
#include "rtrs/spin_budget.hpp"
#include "rtrs/thread.hpp"

namespace softhca::rtrs {

/// The state behind a Client: which request is on which path, and what happens when a path fails.
///
/// A thread that waits for a response polls for it, and for those of the other waiting threads. The
/// session's own thread keeps the paths up, and takes completions when nobody else does.
class ClientSession {
 public:
  explicit ClientSession(ClientOptions options);
  ~ClientSession();

  std::optional<std::uint32_t> acquire(bool may_wait);
  void release(std::uint32_t chunk);
  /// `batch` is not empty, and its sizes have been checked.
  void start(std::span<const Submission> batch);
  int wait(std::uint32_t chunk);
  void cancel();

  void add_path(const Route& route);
  void remove_path(const Route& route);
  Policy policy() const;
  void set_policy(Policy policy);
  std::vector<ClientPathStatus> paths() const;
  std::uint64_t epoch() const { return paths_.epoch(); }

  /// Its geometry and its buffers are constant once a path has connected.
  const ClientContext& context() const { return context_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Slot {
    enum class State { kIdle, kQueued, kSent };

    // The owner's until it has submitted the request, and again after the completion.
    Outgoing request;
    Slot* next_submitted = nullptr;
    int error = 0;
    DoneFlag done;

    State state = State::kIdle;
    ClientPaths::Member* member = nullptr;
    Instant started;
  };

  /// Marks all of them as under way, or throws an Error and marks none.
  void claim(std::span<const Submission> batch);
  void take_submitted();
  void dispatch(Slot& slot);
  void dispatch_queued();
  void take_response(ClientPath& path, std::uint32_t chunk, int error);
  void finish(Slot& slot, int error);
  void requeue(ClientPaths::Member& member);
  Instant expire_requests(Instant now);
  void poll_for(const Slot& slot);
  void run();

  mutable std::mutex mutex_;
  ClientContext context_;
  ClientPaths paths_{context_, std::bind_front(&ClientSession::requeue, this)};

  std::vector<Slot> slots_;
  std::size_t queued_ = 0;
  bool stopping_ = false;
  bool is_cancelled_ = false;
  SpinBudget spin_budget_{context_.options.spin};

  // What `mutex_` does not guard, since a polling thread holds that nearly all the time.
  std::atomic<bool> has_poller_ = false;
  /// Requests that have been started but not yet dispatched, the newest first.
  std::atomic<Slot*> submitted_ = nullptr;
  std::mutex free_chunks_mutex_;
  std::vector<std::uint32_t> free_chunks_;
  std::condition_variable chunk_freed_;

  std::thread thread_;
};

}  // namespace softhca::rtrs
