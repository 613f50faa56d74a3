#include "core/cm/channel.hpp"

namespace softhca::cm {

Mailbox::Mailbox(Handle id, Channel& channel) : id_{id}, channel_{&channel} {
  channel.ids.insert(id);
}

Mailbox::~Mailbox() {
  for (const auto event : waiting_) take(event);
  channel_->ids.erase(id_);
}

void Mailbox::post(Event event) {
  event.owner = id_;
  if (event.type == EventType::kConnectRequest) ++waiting_requests_;
  waiting_.push_back(channel_->events.insert(channel_->events.end(), std::move(event)));
  if (channel_->events.size() == 1) channel_->set_readable(true);
}

Event Mailbox::collect() {
  const auto oldest = waiting_.front();
  waiting_.pop_front();
  ++collected_;
  return take(oldest);
}

std::vector<Event> Mailbox::withdraw(const std::function<bool(const Event&)>& unwanted) {
  std::vector<Event> withdrawn;
  std::erase_if(waiting_, [&](auto event) {
    if (!unwanted(*event)) return false;
    withdrawn.push_back(take(event));
    return true;
  });
  return withdrawn;
}

void Mailbox::move_to(Channel& channel) {
  std::vector<Event> events = withdraw([](const Event&) { return true; });
  channel_->ids.erase(id_);
  channel_ = &channel;
  channel_->ids.insert(id_);
  for (Event& event : events) post(std::move(event));
}

Event Mailbox::take(std::list<Event>::iterator event) {
  Event taken = std::move(*event);
  if (taken.type == EventType::kConnectRequest) --waiting_requests_;
  channel_->events.erase(event);
  if (channel_->events.empty()) channel_->set_readable(false);
  return taken;
}

}  // namespace softhca::cm
