#include "runtime/directory/directory.hpp"

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/no_cancel.hpp"
#include "os/random.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {
namespace {

/// Room for the longest packet and its path.
constexpr std::size_t kLongestMessage = 8192;

}  // namespace

int Peer::try_send(Topic topic, Bytes first, Bytes second,
                   std::span<const Descriptor> enclosures) const {
  return send_message(connection_, std::array{bytes_of(topic), first, second}, enclosures);
}

bool Peer::is_stopped() const { return is_process_stopped(process_); }

bool Peer::is_behind() const {
  // The timers of many QPs run out together, and the first one's message must not hold the rest.
  constexpr Duration kTimeToWake = 10ms;
  if (has_unread_messages()) return now() - last_caught_up_.load() > kTimeToWake;
  last_caught_up_ = now();
  send(Topic::kDoorbell);
  return false;
}

Directory::Directory(const Settings& settings, EventLoop& loop)
    : names_{settings.fabric}, loop_{loop} {}

std::string Directory::name_for_block(adapter::Block block) const {
  return name_for(fmt::format("block/{}", block));
}

/// Blocks are chosen at random, or a restarted program would look like a stale connection.
Result<adapter::Block> Directory::claim_block() {
  constexpr std::uint32_t kBlocksPerSlot = adapter::kBlockCount / kSlotCount;
  const NoCancel guard;
  const std::scoped_lock lock{mutex_};
  const std::uint64_t random = random_number();
  const std::uint32_t slot =
      first_block_ != 0 ? first_block_ % kSlotCount : claim_slot(random >> 32);

  // Our own slot's blocks come first. Packets for one in another slot are passed on by its holder.
  for (std::uint32_t tried = 0; tried < adapter::kBlockCount; ++tried) {
    const adapter::Block block = (random + tried) % kBlocksPerSlot * kSlotCount +
                                 (slot + tried / kBlocksPerSlot) % kSlotCount;
    if (block % kSlotCount == 0 || block == adapter::block_of(kMulticastQpn)) continue;
    Descriptor listener = listen_at(name_for_block(block));
    if (!listener && errno == EADDRINUSE) continue;
    if (!listener) return system_error("listen for other processes");

    const Descriptor& kept = listeners_.emplace_back(std::move(listener));
    owned_[block] = true;
    if (first_block_ == 0) first_block_ = block;
    loop_.accept(kept, [this](Descriptor connection) { read_from(*adopt(std::move(connection))); });
    return block;
  }
  constexpr std::uint32_t kUsableBlocks = adapter::kBlockCount - kBlocksPerSlot - 1;
  return refuse(
      ENOMEM, refusal::TooMany{"block of QP numbers (a process takes one or more)", kUsableBlocks});
}

std::uint32_t Directory::claim_slot(std::uint32_t random) {
  const auto slot_after = [&](std::uint32_t tried) {
    return 1 + (random / 2 + tried) % (kSlotCount - 1);
  };
  for (std::uint32_t tried = 0; tried < kSlotCount - 1; ++tried) {
    slot_name_ = hold_name(name_for(fmt::format("slot/{}", slot_after(tried))));
    if (slot_name_) return slot_after(tried);
  }
  return slot_after(0);
}

Result<std::shared_ptr<Peer>> Directory::try_reach(adapter::Block block) {
  const NoCancel guard;
  const std::scoped_lock lock{mutex_};
  if (const auto found = reached_.find(block); found != reached_.end()) return found->second;
  Descriptor connection = connect_to(name_for_block(block));
  if (!connection && (errno == ECONNREFUSED || errno == EACCES)) return nullptr;
  if (!connection) return system_error("reach a local peer");
  return reached_[block] = adopt(std::move(connection));
}

std::shared_ptr<Peer> Directory::dial(adapter::Block block) {
  Descriptor connection = connect_to(name_for_block(block));
  return connection ? adopt(std::move(connection)) : nullptr;
}

void Directory::on_message(Topic topic, std::function<void(const Message&)> handler) {
  const std::scoped_lock lock{mutex_};
  message_handlers_[topic] = std::move(handler);
}

void Directory::on_hang_up(std::function<void(const Peer&)> handler) {
  const std::scoped_lock lock{mutex_};
  hang_up_handlers_.push_back(std::move(handler));
}

/// The event loop's handler keeps the peer alive until it hangs up.
std::shared_ptr<Peer> Directory::adopt(Descriptor connection) {
  auto peer = std::make_shared<Peer>(std::move(connection));
  loop_.watch(peer->connection_, [this, peer] { read_from(*peer); });
  return peer;
}

void Directory::read_from(Peer& peer) {
  constexpr int kMessagesPerTurn = 64;
  std::array<std::uint8_t, kLongestMessage> buffer;
  for (int turn = 0; turn < kMessagesPerTurn; ++turn) {
    std::vector<Descriptor> enclosures;
    const long size = receive_message(peer.connection_, buffer, enclosures);
    if (size == -EAGAIN) return;
    // A reset says only that the peer died with messages unread. Its own may still be waiting.
    if (size == -ECONNRESET) continue;
    // Anyone on the network can make a stray packet too long.
    if (size == -EMSGSIZE) continue;
    if (size <= 0) return hang_up(peer);

    const Topic topic{buffer[0]};
    // Waking us was all that it was for.
    if (topic == Topic::kDoorbell) return;
    std::unique_lock lock{mutex_};
    const auto handler = message_handlers_[topic];
    lock.unlock();
    if (handler) handler({peer, Bytes{buffer}.subspan(1, size - 1), enclosures});
  }
}

void Directory::hang_up(Peer& peer) {
  peer.is_gone_ = true;
  std::unique_lock lock{mutex_};
  std::erase_if(reached_, [&](const auto& entry) { return entry.second.get() == &peer; });
  const auto handlers = hang_up_handlers_;
  lock.unlock();
  for (const auto& handler : handlers) handler(peer);
  loop_.forget(peer.connection_);
}

}  // namespace softhca::runtime
