#include "runtime/cm/cm_exchange.hpp"

#include <algorithm>

namespace softhca::runtime {

static_assert(adapter::kBlockCount == 1U << cm::kOwnerBits, "an owner is a process's first block");

bool CmExchange::send(cm::Owner receiver, const CmEnvelope& letter) {
  // Past this, letters to a stopped process are lost, and the protocol repeats them.
  constexpr std::size_t kLongestBacklog = 65'536;
  if (!correspondents_.contains(receiver)) {
    const std::shared_ptr<Peer> peer = directory_.dial(static_cast<adapter::Block>(receiver));
    // Any other failure, such as a lack of descriptors, says nothing about the receiver.
    if (!peer) return errno != ECONNREFUSED && errno != EACCES;
    note_sender(receiver, *peer);
  }
  Correspondent& correspondent = correspondents_.at(receiver);
  const bool has_left = correspondent.backlog.empty() && correspondent.try_send(letter);
  if (!has_left && correspondent.backlog.size() < kLongestBacklog) {
    correspondent.backlog.push_back(letter);
    ++backlog_size_;
  }
  return true;
}

void CmExchange::note_sender(cm::Owner sender, const Peer& connection) {
  std::vector<const Peer*>& known = correspondents_[sender].connections;
  if (std::ranges::find(known, &connection) == known.end()) known.push_back(&connection);
}

std::vector<cm::Owner> CmExchange::hang_up(const Peer& connection) {
  std::vector<cm::Owner> gone;
  for (auto& [owner, correspondent] : correspondents_) {
    std::erase(correspondent.connections, &connection);
    if (!correspondent.connections.empty()) continue;
    gone.push_back(owner);
    backlog_size_ -= correspondent.backlog.size();
  }
  for (const cm::Owner owner : gone) correspondents_.erase(owner);
  return gone;
}

bool CmExchange::send_backlog() {
  const std::size_t before = backlog_size_;
  for (auto& [owner, correspondent] : correspondents_) {
    std::deque<CmEnvelope>& backlog = correspondent.backlog;
    for (; !backlog.empty() && correspondent.try_send(backlog.front()); --backlog_size_) {
      backlog.pop_front();
    }
  }
  return backlog_size_ != before;
}

}  // namespace softhca::runtime
