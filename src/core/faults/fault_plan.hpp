#pragma once

#include <functional>
#include <vector>

#include "core/faults/fault_rule.hpp"

namespace softhca::adapter {

/// What the rules do to one packet.
struct PacketFate {
  bool is_dropped = false;
  /// Why the packet is dropped, if no rule for packets says so.
  bool is_port_down = false;
  bool is_reordered = false;
  bool is_duplicated = false;
  bool is_corrupted = false;
  bool is_marked = false;
  Duration delay{};
  /// The wait for a limited rate. It comes before the delay.
  Duration queueing{};

  bool operator==(const PacketFate&) const = default;
};

/// The fault rules of one device, and how far each has got. It only decides; its owner acts.
///
/// A random choice depends on nothing but the seed, the rule's place and the number of things that
/// the rule has matched. So the same seed hits the same packets, whatever other rules do.
class FaultPlan {
 public:
  struct Entry {
    FaultRule rule;
    /// `after` counts from here.
    Instant added;
    std::uint64_t stream = 0;
    std::uint64_t matched = 0;
    std::uint64_t fired = 0;
    Instant last_fired{};
    /// For a rate: when the wire will have carried what it has been given.
    Instant busy_until{};
  };

  /// `on_first_firing` hears of each rule the first time that it fires.
  explicit FaultPlan(std::uint64_t seed, std::function<void(const FaultRule&)> on_first_firing = {})
      : seed_{seed}, on_first_firing_{std::move(on_first_firing)} {}

  std::uint64_t seed() const { return seed_; }
  void add(FaultRule rule, Instant now);
  void clear() { entries_.clear(); }
  std::span<const Entry> entries() const { return entries_; }

  /// Ties `qp=#2` to a number, and a number to its place.
  void note_qp(std::uint32_t ordinal, Qpn number);

  /// `size` is that of the whole packet.
  PacketFate judge_packet(const Traffic& packet, std::size_t size, Instant now);

  // Each of these returns the rule that fires, or null. It is valid until the rules change.

  /// Call once for each send request.
  const FaultRule* judge_request(const Traffic& request, Instant now);
  const FaultRule* judge_command(std::string_view name, std::optional<std::uint32_t> qp_ordinal,
                                 Instant now);
  const FaultRule* judge_connection(const Gid& peer, Instant now, PortNumber port = 1);

  /// Offers `act` each rule that waits only for its time, which has come. The rule has fired if
  /// `act` returns true, and is otherwise offered again by the next call.
  void fire_due(Instant now, const std::function<bool(const FaultRule&)>& act);
  /// Whether a rule that took the port or the device away has yet to give it back.
  bool is_in_force(FaultAction action, Instant now) const;
  PortSet ports_down(Instant now) const;
  /// When the fabric-wide rules that have fired give the port back. In the past if there are none.
  Instant end_of_fabric_outage(PortNumber port) const;
  /// When fire_due() or is_in_force() next gives another answer. In the past while a rule is due.
  Instant deadline(Instant now) const;

  /// Whether the rule's `qp`, `peer` and `port` allow this connection.
  static bool selects(const FaultRule& rule, Qpn qp, const Gid& peer, PortNumber port);

 private:
  static bool selects(const FaultRule& rule, const Traffic& traffic);
  static bool waits_for_time(const Entry& entry);
  static Instant end_of_effect(const Entry& entry);
  bool try_to_fire(Entry& entry, Instant now);
  void fire(Entry& entry, Instant now);

  std::uint64_t seed_;
  std::vector<Entry> entries_;
  std::function<void(const FaultRule&)> on_first_firing_;
};

}  // namespace softhca::adapter
