#include "runtime/routing/group_link.hpp"

#include "os/clock.hpp"
#include "runtime/directory/group_directory.hpp"

namespace softhca::runtime {

std::uint8_t* GroupLink::begin(const wire::Path& path, const wire::Header& header,
                               std::uint32_t payload_size, std::uint32_t mtu) {
  if (const Instant time = now(); time >= expiry_) {
    branches_ = find_branches_();
    expiry_ = time + GroupDirectory::kLease;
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
  for (std::size_t i = 0; i < places_.size(); ++i) {
    std::memcpy(places_[i], payload_.data(), payload_size_);
    branches_[i]->commit();
  }
}

}  // namespace softhca::runtime
