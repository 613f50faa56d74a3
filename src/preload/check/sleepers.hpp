#pragma once

namespace softhca::check {

/// Whether a thread of this process is asleep in read, poll, select or epoll_wait for
/// `descriptor`. Also true where /proc does not tell.
bool may_be_awaited(int descriptor);

}  // namespace softhca::check
