#include "rtrs/reactor.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

#include "rtrs/connection_set.hpp"

namespace softhca::rtrs {

Reactor::Reactor(std::function<void(const CmEvent&)> on_other_event)
    : on_other_event_{std::move(on_other_event)},
      cm_channel_{own(rdma_create_event_channel(), "open the RDMA connection manager")},
      epoll_{must(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")},
      doorbell_{must(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an event descriptor")} {
  add(cm_channel_->fd);
  add(doorbell_.get());
}

Owned<rdma_cm_id> Reactor::create_id() {
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(cm_channel_.get(), &id, nullptr, RDMA_PS_TCP), "create an RDMA identifier");
  return Owned<rdma_cm_id>{id};
}

void Reactor::add(int descriptor) {
  must(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK), "set O_NONBLOCK");
  epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
  must(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event), "watch a descriptor");
}

void Reactor::watch(int completion_channel, ConnectionSet& connections) {
  add(completion_channel);
  sets_[completion_channel] = &connections;
}

void Reactor::forget(int completion_channel) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, completion_channel, nullptr);
  sets_.erase(completion_channel);
}

void Reactor::wait(std::unique_lock<std::mutex>& lock, Instant deadline) {
  using std::chrono::milliseconds;
  const auto timeout = std::clamp(std::chrono::ceil<milliseconds>(deadline - Clock::now()),
                                  milliseconds{0}, milliseconds{60'000});
  std::array<epoll_event, 64> events;
  lock.unlock();
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(timeout.count()));
  lock.lock();

  for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
    const int descriptor = event.data.fd;
    if (descriptor == cm_channel_->fd) {
      deliver_cm_events();
    } else if (descriptor == doorbell_.get()) {
      eventfd_t ignored = 0;
      eventfd_read(descriptor, &ignored);
    } else if (const auto watched = sets_.find(descriptor); watched != sets_.end()) {
      watched->second->take_notifications();
    }
  }
}

void Reactor::wake() { eventfd_write(doorbell_.get(), 1); }

void Reactor::deliver_cm_events() {
  // The limit keeps a flood of connection requests from starving the established paths.
  constexpr int kMostAtOnce = 32;
  rdma_cm_event* original = nullptr;
  for (int i = 0; i < kMostAtOnce && rdma_get_cm_event(cm_channel_.get(), &original) == 0; ++i) {
    CmEvent event{original->id, original->event, original->status};
    if (const auto* data = static_cast<const std::uint8_t*>(original->param.conn.private_data)) {
      event.private_data.assign(data, data + original->param.conn.private_data_len);
    }
    rdma_ack_cm_event(original);
    if (auto* const connections = static_cast<ConnectionSet*>(event.id->context)) {
      connections->handle(event);
    } else if (on_other_event_) {
      on_other_event_(event);
    }
  }
}

}  // namespace softhca::rtrs
