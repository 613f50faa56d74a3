// The connections of one process: finds the one that a message is for, and runs their timers.
#pragma once

#include <functional>
#include <map>
#include <tuple>
#include <unordered_map>

#include "core/cm/connection.hpp"
#include "core/cm/prober.hpp"
#include "core/cm/timers.hpp"

namespace softhca::cm {

struct AgentSettings {
  Owner owner{};
  /// Seeds the identifiers. It must differ from run to run, or a restart looks like a repeat.
  std::uint32_t seed = 0;
  double timeout_scale = 1;
  FabricTag fabric{};
  /// Whether the host will call handle_death() for peers at an address. Others are probed.
  std::function<bool(const Gid&)> reports_deaths_at = [](const Gid&) { return false; };
  TransitionObserver on_transition = nullptr;
};

/// Call a handle_* or any other function that takes the time; then drain poll_indication() and
/// poll_packet(), and call handle_timeout() at deadline().
class Agent {
 public:
  explicit Agent(AgentSettings settings);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  /// A new connection in IDLE, for the active side.
  CommId create(const Gid& local, const Gid& remote);
  /// Tells the peer what the state calls for, and forgets the connection.
  void destroy(CommId id, Instant now);
  /// Forgets a request without a word, so that the peer tries again.
  void discard(CommId id);

  /// Runs `action` on a connection that exists, and returns its result.
  template <typename Action>
  auto act(CommId id, Instant now, Action action) {
    struct Refile {
      Agent& agent;
      Entry& entry;
      Instant now;
      ~Refile() { agent.refile(entry, now); }
    } const refile{*this, entries_.at(id), now};
    return action(refile.entry.connection);
  }
  const Connection* find(CommId id) const;
  /// Whether the process that sent `rej` is, or has just been, connecting the other way too.
  bool is_crossed(const Connection& rejected, const wire::Rej& rej, Instant now) const;
  /// Whether the listener that `dialling` has asked has accepted another connection of ours.
  bool is_connected_to_port_of(const Connection& dialling) const;
  std::size_t size() const { return entries_.size(); }

  void handle_packet(const Packet& packet, Instant now);
  /// Whether, since the last call, a request has found no listener and will be repeated.
  bool poll_wait_for_listener() { return std::exchange(has_waited_for_listener_, false); }
  void handle_timeout(Instant now);
  /// A process of this host has died.
  void handle_death(Owner owner, Instant now);
  /// `packet` came back inside an ICMP port-unreachable. If it is one of ours, returns a time
  /// since which its destination has been empty, for handle_empty_host() in other processes.
  std::optional<Instant> handle_bounce(const Packet& packet, Instant now);
  /// At some moment after `since`, nothing on `host` had the RoCE port open.
  void handle_empty_host(const Gid& host, Instant since, Instant now);

  std::optional<Indication> poll_indication();
  std::optional<Packet> poll_packet();
  Instant deadline() const { return std::min(timers_.earliest(), prober_.deadline()); }

 private:
  /// A peer's address, its GUID (0 for service resolution), and its identifier or QP number.
  using RemoteKey = std::tuple<Gid, std::uint64_t, std::uint32_t>;

  /// A connection, and the keys under which the indexes hold it.
  struct Entry {
    Connection connection;
    std::optional<RemoteKey> request_key;
    std::optional<RemoteKey> qp_key;
    std::optional<Prober::Peer> probed;
    Instant last_probe;
  };

  void take_request(const Packet& packet, Instant now);
  void take_reply(Entry& entry, const Packet& packet, Instant now);
  void take_cancellation(const Packet& packet, Instant now);
  bool end_stale_connection(const RemoteKey& qp_key, Instant now);
  void reject_unseen(const Packet& packet, wire::Subject subject, wire::RejectReason reason);
  void probe(CommId id, Instant now);
  void refile(Entry& entry, Instant now);
  void unfile_keys(Entry& entry);

  AgentSettings settings_;
  Context context_;
  std::uint32_t serial_;
  std::unordered_map<CommId, Entry> entries_;
  std::map<RemoteKey, CommId> by_request_;
  std::map<RemoteKey, CommId> by_remote_qp_;
  Timers<CommId> timers_;
  Prober prober_;
  bool has_waited_for_listener_ = false;
};

}  // namespace softhca::cm
