#include "softhca/rtrs/client.hpp"

#include <array>

#include "rtrs/client_session.hpp"

namespace softhca::rtrs {
namespace {

std::size_t message_room(const Geometry& geometry) {
  return std::min<std::size_t>(geometry.max_header_size - RequestHeader::kMaxSize, UINT16_MAX);
}

}  // namespace

Request::Request(Request&& other) noexcept
    : session_{std::exchange(other.session_, nullptr)}, chunk_{other.chunk_} {}

Request& Request::operator=(Request&& other) noexcept {
  std::swap(session_, other.session_);
  std::swap(chunk_, other.chunk_);
  return *this;
}

Request::~Request() {
  if (session_ != nullptr) session_->release(chunk_);
}

std::span<std::uint8_t> Request::buffer() const {
  const ClientContext& context = session_->context();
  return context.buffer(chunk_).first(context.geometry.max_data_size);
}

void Request::start(Direction direction, Bytes message, std::size_t data_size) {
  start_batch(std::array{Submission{this, direction, message, data_size}});
}

void Request::start_batch(std::span<const Submission> batch) {
  if (batch.empty()) return;
  ClientSession* const session = batch.front().request->session_;
  const Geometry& geometry = session->context().geometry;
  for (const Submission& each : batch) {
    if (each.request->session_ != session) {
      throw Error{EINVAL, "the requests of a batch must be those of one client"};
    }
    if (each.data_size > geometry.max_data_size || each.message.size() > message_room(geometry)) {
      throw Error{EMSGSIZE, "a request holds at most " + std::to_string(geometry.max_data_size) +
                                " bytes of data and a message of " +
                                std::to_string(message_room(geometry))};
    }
  }
  session->start(batch);
}

int Request::wait() { return session_->wait(chunk_); }

Client::Client(ClientOptions options)
    : session_{std::make_unique<ClientSession>(std::move(options))} {
  for (const Route& route : session_->context().options.paths) add_path(route);
}

Client::~Client() = default;

std::size_t Client::max_data_size() const { return session_->context().geometry.max_data_size; }
std::size_t Client::max_message_size() const { return message_room(session_->context().geometry); }
std::size_t Client::max_requests() const { return session_->context().geometry.queue_depth; }

Request Client::acquire() { return {*session_, *session_->acquire(true)}; }

std::optional<Request> Client::try_acquire() {
  const auto chunk = session_->acquire(false);
  if (!chunk) return std::nullopt;
  return Request{*session_, *chunk};
}

void Client::add_path(const Route& route) { session_->add_path(route); }
void Client::remove_path(const Route& route) { session_->remove_path(route); }
void Client::cancel() { session_->cancel(); }
Policy Client::policy() const { return session_->policy(); }
void Client::set_policy(Policy policy) { session_->set_policy(policy); }
std::vector<ClientPathStatus> Client::paths() const { return session_->paths(); }
std::uint64_t Client::epoch() const { return session_->epoch(); }

}  // namespace softhca::rtrs
