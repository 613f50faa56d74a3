// For the targets that run under `softhca run --link local`, and use its device through the verbs.
#pragma once

#include "core/base/gid.hpp"
#include "core/device/qp_numbers.hpp"
#include "os/descriptor.hpp"
#include "rtrs/handles.hpp"
#include "target.hpp"

namespace softhca::fuzz {

inline const Gid kLoopback = Gid::from_ipv4(0x7f000001);

/// Memory that peers may use from address 0, with guard bytes on both sides.
class GuardedRegion {
 public:
  static constexpr std::uint32_t kSize = 4096;

  explicit GuardedRegion(ibv_pd* domain);

  Key key() const { return Key{region_->rkey}; }
  ibv_sge first(std::uint32_t size) const { return {0, size, region_->lkey}; }
  bool has_intact_guards() const;

 private:
  Buffer memory_;
  rtrs::Owned<ibv_mr> region_;
};

/// Takes an RC or XRC queue pair from any state to the last that it has. It never retries.
void connect_on_loopback(ibv_qp& qp, const ibv_qp& peer);

/// Whether a good completion comes. A peer that has hung up may never answer, so this gives up.
bool succeeds_soon(ibv_cq* queue);

/// The abstract name at which the process that has `block` listens.
std::string name_of_block(adapter::Block block);

/// Returns when the device has dealt with all that was sent, and has let go of its end.
void hang_up_and_wait(const Descriptor& connection);

/// Of this process, from when it was made.
class DescriptorCount {
 public:
  /// A device makes a few on demand.
  bool has_hardly_grown() const { return count() < at_first_ + 16; }

 private:
  static std::ptrdiff_t count();

  std::ptrdiff_t at_first_ = count();
};

}  // namespace softhca::fuzz
