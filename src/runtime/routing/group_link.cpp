#include "runtime/routing/group_link.hpp"

#include "os/after_unlock.hpp"
#include "os/clock.hpp"
#include "runtime/directory/group_directory.hpp"

namespace softhca::runtime {

void GroupLink::set_branches(Branches branches, Instant asked) {
  branches_ = std::move(branches);
  is_looking_up_ = false;
  expiry_ = asked + GroupDirectory::kLease;
  expiry_for_first_packet_ = now() + 100ms;
}

std::uint8_t* GroupLink::begin(const wire::Path& path, const wire::Header& header,
                               std::uint32_t payload_size, std::uint32_t mtu) {
  if (now() >= std::max(expiry_, expiry_for_first_packet_)) {
    if (is_looking_up_) return nullptr;
    is_looking_up_ = true;
    AfterUnlock::run([link = shared_from_this()] { link->look_up_(*link); });
    return nullptr;
  }
  places_.clear();
  for (const std::shared_ptr<Link>& branch : branches_) {
    std::uint8_t* place = branch->begin(path, header, payload_size, mtu);
    if (place == nullptr) return nullptr;
    places_.push_back(place);
  }
  payload_size_ = payload_size;
  return payload_.data();
}

void GroupLink::commit() {
  expiry_for_first_packet_ = {};
  for (std::size_t i = 0; i < places_.size(); ++i) {
    std::memcpy(places_[i], payload_.data(), payload_size_);
    branches_[i]->commit();
  }
}

}  // namespace softhca::runtime
