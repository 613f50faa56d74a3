#pragma once

#include <map>
#include <mutex>

#include "runtime/device/surroundings.hpp"
#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

/// Says so when the two ends of a connection on this host have different path MTUs, since small
/// messages would hide it. The end that reaches RTR second tells the other, which compares.
class MtuComparison {
 public:
  explicit MtuComparison(const Surroundings& surroundings);

  /// Call after a QP has been modified, with no lock held.
  void on_modified(Qpn qp, const ibv_qp_attr& attributes, int mask);

 private:
  struct End {
    std::uint32_t qp;
    std::uint32_t peer_qp;
    std::uint32_t mtu;
  };

  bool note_connection(const End& ours);
  void compare_with(const End& theirs);

  const Surroundings& surroundings_;
  std::mutex mutex_;
  /// One that has been taken down stays, with no peer. Its next connection is not compared, as the
  /// other end may still be in the last one.
  std::map<std::uint32_t, End> ends_;
  std::map<adapter::Block, unsigned> connections_to_;
  bool has_spoken_ = false;
};

}  // namespace softhca::runtime
