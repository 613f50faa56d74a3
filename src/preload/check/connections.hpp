#pragma once

#include <optional>

#include "core/base/verbs.hpp"
#include "preload/check/findings.hpp"

namespace softhca::check {

/// What one end of a connection tells the other's process. Both are on one host.
struct End {
  enum Stage : std::uint32_t { kGone, kReceiving, kSending };

  std::uint32_t qp = 0;
  std::uint32_t peer_qp = 0;
  Stage stage = kGone;
  std::uint32_t is_reliable = 0;
  std::uint32_t mtu = 0;
  std::uint32_t rq_psn = 0;
  std::uint32_t max_dest_rd_atomic = 0;
  // From kSending on.
  std::uint32_t sq_psn = 0;
  std::uint32_t max_rd_atomic = 0;
};

/// Compares the two ends of each connection, as soon as both are known.
class Connections {
 public:
  Connections(Findings& findings, Stacks& stacks) : findings_{findings}, stacks_{stacks} {}

  void add(const ibv_qp& qp) { sides_[qp.qp_num] = {}; }

  // These two return what the peer's process should be told.
  /// Call for a move to RTR only if the peer is on this host.
  std::optional<End> on_modified(const ibv_qp& qp, const ibv_qp_attr& attributes, int mask);
  std::optional<End> remove(const ibv_qp& qp);

  /// `theirs` is untrusted.
  void on_news(const End& theirs);

 private:
  struct Side {
    End ours;
    End theirs;
    const Stack* made_ready_to_receive = nullptr;
    const Stack* made_ready_to_send = nullptr;
    /// The end that it was connected to has gone. News is now of the next connection.
    bool has_lost_peer = false;

    bool is_paired() const {
      return !has_lost_peer && ours.stage != End::kGone && theirs.stage != End::kGone &&
             ours.peer_qp == theirs.qp;
    }
  };

  static std::optional<End> disconnect(Side& side);
  void compare(const Side& side);
  void compare_direction(const End& sender, const End& receiver, Trace trace);

  Findings& findings_;
  Stacks& stacks_;
  std::unordered_map<std::uint32_t, Side> sides_;
};

}  // namespace softhca::check
