#pragma once

#include <atomic>
#include <condition_variable>
#include <list>

#include "rtrs/client_path.hpp"
#include "rtrs/fence.hpp"
#include "rtrs/policy.hpp"

namespace softhca::rtrs {

/// The paths of a client's session: adding, removing, watching and choosing among them. The
/// session's lock guards it.
class ClientPaths {
 public:
  using Lock = std::unique_lock<std::mutex>;

  struct Member {
    Member(ClientContext& context, const Route& route) : path{context, route} {}

    ClientPath path;
    /// Present while requests from before a failure may still reach the server.
    std::optional<Fence> fence;
    /// One of those has been reported as failed, so that its caller is free to write again.
    bool has_orphans = false;
    /// add() has returned.
    bool is_settled = false;
    /// Takes no new requests, and does not connect again.
    bool is_leaving = false;
    /// remove() has returned, and only the fence keeps it here.
    bool is_removed = false;
    /// A waiting thread has polled it since the session's thread last looked.
    bool was_polled = false;
  };

  /// `requeue` is called once the server can no longer run the requests that a path had in flight.
  ClientPaths(ClientContext& context, std::function<void(Member&)> requeue)
      : context_{context}, requeue_{std::move(requeue)} {}

  // These two release `lock` while they wait, and throw an Error.
  void add(Lock& lock, const Route& route);
  void remove(Lock& lock, const Route& route);

  std::vector<ClientPathStatus> status() const;
  /// Needs no lock.
  std::uint64_t epoch() const { return epoch_; }
  /// That of a connected path, or null.
  const Route* healthy_route() const;
  Instant last_heard() const { return last_heard_; }

  /// The path for the next request, or null if it must wait.
  Member* choose();
  void flush();
  void note_request_ended(Member& member);

  /// Connects, sends heartbeats and fences. Returns when to call it again.
  Instant maintain(Instant now);

  struct Polled {
    bool found_completions = false;
    /// A waiting thread is polling some path, whose completions therefore wake nobody.
    bool has_other_poller = false;
  };
  /// For the session's thread.
  Polled poll_all();
  /// For a waiting thread. Returns whether there were completions.
  bool poll_busy();
  /// From here on the session's thread takes the completions.
  void stop_polling();

 private:
  Member& find(const Route& route);
  void advance(Member& member, Instant now);
  void lift_fence(Member& member);
  void send_heartbeats(Instant now);
  void drop_removed();
  void log(const Member& member, const std::string& news) const;

  ClientContext& context_;
  std::function<void(Member&)> requeue_;
  std::list<Member> members_;
  std::condition_variable changed_;
  std::atomic<std::uint64_t> epoch_ = 0;
  Instant next_heartbeat_{};
  Instant last_heard_{};

  std::uint64_t turn_ = 0;
  /// Scratch space of choose().
  std::vector<Candidate> candidates_;
  std::vector<Member*> usable_;
};

}  // namespace softhca::rtrs
