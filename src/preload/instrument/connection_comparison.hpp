#pragma once

#include <map>
#include <mutex>

#include "preload/check/checker.hpp"
#include "preload/common/objects.hpp"
#include "runtime/process/runtime.hpp"

namespace softhca::preload {

/// Compares the two ends of each connection within this host, since small messages would hide a
/// difference. With --check, any is a finding. Otherwise only the MTUs of a few connections are
/// compared, by the end that reached RTR first, and the first difference is a notice.
class ConnectionComparison {
 public:
  static ConnectionComparison& get();
  /// `checker` is null without --check.
  ConnectionComparison(runtime::Runtime& runtime, check::Checker* checker);

  // Call these with no lock held. The first and the last are only for --check.
  void on_created(const QueuePair& qp);
  void on_modified(const QueuePair& qp, const ibv_qp_attr& attributes, int mask);
  void on_destroyed(const QueuePair& qp);

 private:
  /// What one end of a connection tells the other's process.
  struct End {
    enum Stage : std::uint32_t { kGone, kReceiving, kSending };

    std::uint32_t qp = 0;
    std::uint32_t peer_qp = 0;
    Stage stage = kGone;
    std::uint32_t is_reliable = 0;
    std::uint32_t mtu = 0;
    std::uint32_t rq_psn = 0;
    std::uint32_t max_dest_rd_atomic = 0;
    // These are known from kSending on.
    std::uint32_t sq_psn = 0;
    std::uint32_t max_rd_atomic = 0;
  };

  struct Side {
    End ours;
    End theirs;
    const check::Stack* moved_to_rtr = nullptr;
    const check::Stack* moved_to_rts = nullptr;
    /// The peer's end has gone, so what it says from now on is about its next connection.
    bool has_lost_peer = false;

    bool is_paired() const {
      return !has_lost_peer && ours.stage != End::kGone && theirs.stage != End::kGone &&
             ours.peer_qp == theirs.qp;
    }
  };

  void connect(const QueuePair& qp, const ibv_qp_attr& attributes);
  template <typename Change>
  void change(std::uint32_t qp, Change apply);
  void disconnect(std::uint32_t qp);
  /// `theirs` is untrusted.
  void receive(const End& theirs);
  void compare(const Side& side);
  void compare_direction(const End& sender, const End& receiver, check::Trace trace);
  void report(check::Check kind, check::Trace trace, const std::string& text);

  runtime::Runtime& runtime_;
  check::Checker* checker_;
  /// Taken before the checker's lock. It guards the rest.
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, Side> sides_;
  std::map<adapter::Block, unsigned> connections_to_;
  bool has_given_notice_ = false;
};

}  // namespace softhca::preload
