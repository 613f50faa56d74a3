#include "rtrs/fence.hpp"

namespace softhca::rtrs {

bool Fence::advance(Instant now, const Route* healthy, Duration patience) {
  constexpr Duration kLongestPause = std::chrono::milliseconds{500};

  if (connections_) {
    // If the server has lost the healthy path as well, it accepts, or knows no such session.
    const auto& reply = connections_->reply();
    if (reply &&
        (reply->error == EEXIST || reply->error == ENXIO || connections_->established() > 0)) {
      return true;
    }
    if (!connections_->failure() && now < deadline_ && healthy && *healthy == route_) return false;
    connections_.reset();
    next_inquiry_ = now + pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
  }

  deadline_ = healthy ? next_inquiry_ : Instant::max();
  if (now >= deadline_) {
    route_ = *healthy;
    connections_ =
        std::make_unique<ConnectionSet>(reactor_, ConnectionSet::Shape{.connections = 1});
    connections_->connect(route_, inquiry_);
    deadline_ = connections_->failure() ? now : now + patience;
  }
  return false;
}

}  // namespace softhca::rtrs
