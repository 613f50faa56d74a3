#pragma once

#include <atomic>
#include <condition_variable>
#include <list>

#include "rtrs/client_path.hpp"
#include "rtrs/completion.hpp"
#include "rtrs/fence.hpp"
#include "rtrs/policy.hpp"
#include "rtrs/spinner.hpp"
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

  // In client_requests.cpp.
  std::optional<std::uint32_t> acquire(bool may_wait);
  void release(std::uint32_t chunk);
  void start(const Outgoing& request, Bytes message);
  int wait(std::uint32_t chunk);
  void cancel();

  // In client_session.cpp.
  void add_path(const Route& route);
  void remove_path(const Route& route);
  Policy policy() const;
  void set_policy(Policy policy);
  std::vector<ClientPathStatus> paths() const;
  std::uint64_t epoch() const { return epoch_; }

  /// Its geometry and its buffers are constant once a path has connected.
  const ClientContext& context() const { return context_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Member {
    Member(ClientContext& context, const Route& route) : path{context, route} {}

    ClientPath path;
    /// Present while requests from before a failure may still reach the server.
    std::optional<Fence> fence;
    /// One of those has been reported as failed, so that its caller is free to write again.
    bool has_orphans = false;
    /// add_path() has returned.
    bool is_settled = false;
    /// Takes no new requests, and does not connect again.
    bool is_leaving = false;
    /// remove_path() has returned, and only the fence keeps it here.
    bool is_removed = false;
    /// A waiting thread has polled it since the session's thread last looked.
    bool was_polled = false;
  };

  struct Slot {
    enum class State { kIdle, kQueued, kSent };

    // The owner's until it has submitted the request, and again after the completion.
    Outgoing request;
    Slot* next_submitted = nullptr;
    int error = 0;
    Completion completion;

    State state = State::kIdle;
    Member* carrier = nullptr;
    Instant started;
  };

  void take_submitted();
  void dispatch(Slot& slot);
  void dispatch_queued();
  void flush_paths();
  void take_response(ClientPath& path, std::uint32_t chunk, int error);
  void finish(Slot& slot, int error);
  void take_back_requests(Member& member);
  Instant expire_requests(Instant now);
  void poll_for(const Slot& slot);
  bool poll_busy_paths();

  void run();
  Instant maintain(Instant now);
  void advance(Member& member, Instant now);
  void beat(Instant now);
  const Route* healthy_route() const;
  Member& find(const Route& route);
  void drop_removed_paths();
  void log(const Member& member, const std::string& news) const;

  mutable std::mutex mutex_;
  ClientContext context_;
  std::list<Member> members_;
  std::atomic<std::uint64_t> epoch_ = 0;
  Instant next_beat_{};
  Instant last_heard_{};
  std::condition_variable paths_changed_;

  std::vector<Slot> slots_;
  std::size_t queued_ = 0;
  std::uint64_t turn_ = 0;
  /// Scratch space of dispatch().
  std::vector<Candidate> candidates_;
  std::vector<Member*> carriers_;
  bool stopping_ = false;
  bool is_cancelled_ = false;
  Spinner spinner_{context_.options.spin};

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
