#include "rtrs/fence.hpp"

namespace softhca::rtrs {

bool Fence::advance(Instant now, const Route* healthy, Duration patience) {
  constexpr Duration kLongestPause = std::chrono::milliseconds{500};

  if (link_) {
    // If the server has lost the healthy path as well, it accepts, or knows no such session.
    const auto& reply = link_->reply();
    if (reply && (reply->error == EEXIST || reply->error == ENXIO || link_->established() > 0)) {
      return true;
    }
    if (!link_->failure() && now < deadline_ && healthy && *healthy == route_) return false;
    link_.reset();
    next_inquiry_ = now + pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
  }

  deadline_ = healthy ? next_inquiry_ : Instant::max();
  if (now >= deadline_) {
    route_ = *healthy;
    link_ = std::make_unique<Link>(reactor_, Link::Shape{.connections = 1});
    link_->dial(route_, inquiry_);
    deadline_ = link_->failure() ? now : now + patience;
  }
  return false;
}

}  // namespace softhca::rtrs
