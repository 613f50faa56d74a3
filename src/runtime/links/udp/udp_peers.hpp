#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/device/qp_numbers.hpp"
#include "runtime/links/udp/peer_load.hpp"

namespace softhca::runtime {

/// The far ends of the UDP links of all shards. It is kept outside their locks, because notices
/// must be sent while one of those is stuck. Call it with no shard locked.
class UdpPeers {
 public:
  struct Peer {
    Gid source;
    Gid destination;
    adapter::Block block = 0;
    /// The interface for a link-local address.
    std::uint32_t scope = 0;
    std::shared_ptr<PeerLoad> load;
    /// What QPs hold the link by. Its shard holds it once, whether any QP does or not.
    std::weak_ptr<const void> handle;
    /// Whether packets must leave by the interface `scope`, whatever the address.
    bool is_bound = false;

    bool is_in_use() const { return handle.use_count() > 1; }
  };

  void add(Peer peer);
  /// `path` is that of the packet.
  void take(const BusyNotice& notice, const wire::Path& path, Instant now);

  // These two are for one thread, and never wait for another, which may be paused.

  /// All peers, or all as they lately were. The links to one block are next to each other.
  const std::vector<Peer>& snapshot();
  /// Those that have told of an overflow since the last call.
  std::vector<Peer> take_overflowed();

 private:
  /// An address and a slot there.
  using Socket = std::pair<Gid, std::uint32_t>;
  /// The socket comes first, since a notice holds for all the blocks that share one.
  using Key = std::tuple<Socket, adapter::Block, Gid>;

  std::mutex mutex_;
  std::multimap<Key, Peer> peers_;
  std::size_t size_after_pruning_ = 0;
  bool has_changed_ = false;
  std::map<Key, Peer> overflowed_;

  std::vector<Peer> snapshot_;
};

}  // namespace softhca::runtime
