#pragma once

#include <map>
#include <set>

#include "core/cm/packet.hpp"
#include "core/cm/timers.hpp"

namespace softhca::cm {

/// Chooses which connections ask whether their peer still exists.
///
/// A kernel disconnects for a process that dies. Here nobody is left to do that, so the survivor
/// asks. The probe is an MRA with no subject, which other CMs drop. A living peer says nothing.
/// For a dead one, any other process of its host answers with a REJ, or else the host itself with
/// an ICMP port-unreachable. Silence therefore never ends a connection.
///
/// Each peer process gets one probe an interval, however many connections lead to it.
class Prober {
 public:
  static constexpr Duration kInterval = 500ms;

  struct Peer {
    Gid host;
    Owner owner{};
    auto operator<=>(const Peer&) const = default;
  };

  void add(const Peer& peer, CommId id, Instant now);
  void remove(const Peer& peer, CommId id);

  /// The next of the peer's connections, in rotation. Empty if it has none.
  std::optional<CommId> next_of(const Peer& peer);
  /// One connection that should send a probe now.
  std::optional<CommId> pop_due(Instant now);
  Instant deadline() const { return timers_.earliest(); }

 private:
  struct Rotation {
    std::set<CommId> ids;
    CommId last{};
  };

  std::map<Peer, Rotation> peers_;
  Timers<Peer> timers_;
};

}  // namespace softhca::cm
