#include "rtrs/server_path.hpp"

namespace softhca::rtrs {
namespace {

bool has_reply(const Job& job) { return job.header.reply_buffer && job.error == 0; }

/// Data that fits a packet carries the immediate itself, unless an invalidation must come between.
bool is_short_reply(const Job& job) {
  constexpr std::uint32_t kLargestPacket = 4096;
  return has_reply(job) && job.data_size <= kLargestPacket && !job.header.invalidate_reply_key;
}

}  // namespace

ServerPath::ServerPath(Owner& owner, Reactor& reactor, ServerSession& session,
                       const Geometry& geometry, const ConnectRequest& request, const Route& route)
    : owner_{owner},
      session_{session},
      geometry_{geometry},
      identity_{request},
      route_{route},
      connections_{std::make_unique<ConnectionSet>(
          reactor, ConnectionSet::Shape{.connections = request.connection_count,
                                        .receives = geometry.queue_depth + 8U})} {}

PathState ServerPath::state() const {
  if (!connections_ || connections_->failure()) return PathState::kDisconnected;
  return busy_.empty() ? PathState::kConnecting : PathState::kConnected;
}

ServerPathStatus ServerPath::status() const {
  return {.route = route_,
          .state = state(),
          .device = connections_ ? connections_->device_name() : "",
          .latency = connections_ ? connections_->heartbeats().latency() : std::nullopt,
          .traffic = traffic_,
          .in_flight = connections_ ? in_flight_ : running};
}

MutableBytes ServerPath::chunk(std::uint32_t number) const {
  return chunks_->bytes().subspan(number * geometry_.chunk_size(), geometry_.chunk_size());
}

bool ServerPath::poll(Instant now) {
  const std::uint32_t before = in_flight_;
  const bool found = connections_->poll(*this);
  if (in_flight_ != before) last_busy_ = now;
  return found;
}

void ServerPath::receive(const Arrival& arrival) {
  if (busy_.empty()) return receive_info(arrival.message);
  if (!arrival.immediate) throw Error{EPROTO, "a message has no immediate data"};
  if (arrival.immediate->type() == Immediate::Type::kRequest) {
    receive_request(arrival.connection, *arrival.immediate);
  }
}

void ServerPath::receive_info(Bytes message) {
  const auto name = decode_info_request(message);
  if (!name) throw Error{EPROTO, "the first message does not give a legal session name"};
  for (std::uint16_t number = 0; number < identity_.connection_count; ++number) {
    if (!connections_->has_connection(number)) throw Error{EPROTO, "a connection is missing"};
  }

  const MutableBytes all = chunks_.emplace(geometry_.queue_depth * geometry_.chunk_size()).bytes();
  region_ = &connections_->register_memory(all, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  owner_.join(*this, *name);
  const RemoteBuffer whole{address_of(all), region_->rkey, static_cast<std::uint32_t>(all.size())};
  connections_->send_info(encode_info_response({&whole, 1}));
  busy_.resize(geometry_.queue_depth);
}

void ServerPath::receive_request(std::uint16_t connection, Immediate immediate) {
  const auto [number, offset] = immediate.request_place(geometry_.queue_depth);
  if (number >= geometry_.queue_depth) throw Error{EPROTO, "a request names no chunk"};
  if (busy_[number]) throw Error{EPROTO, "a request came in a chunk that is busy"};
  const auto header = decode_request_header(chunk(number), offset);
  if (!header) throw Error{EPROTO, "the header of a request is malformed"};
  const std::uint32_t data_size = offset - header->message_size;
  if (data_size > geometry_.max_data_size || header->message_size > geometry_.max_header_size) {
    throw Error{EPROTO, "a request is too long"};
  }

  owner_.submit({this, connection, number, data_size, *header});
  busy_[number] = true;
  ++in_flight_;
}

void ServerPath::respond(const Job& job) {
  if (!connections_) return;
  if (has_reply(job) && !is_short_reply(job)) {
    connections_->connection(job.connection).write(reply_of(job), *job.header.reply_buffer);
  }
  answered_.push_back(job);
}

ibv_sge ServerPath::reply_of(const Job& job) const {
  return slice(*region_,
               chunk(job.chunk).first(std::min(job.data_size, job.header.reply_buffer->length)));
}

void ServerPath::flush(Instant now) {
  if (!connections_ || answered_.empty()) return;
  // Long data goes first, then all the immediates. Runs of packets of one size are what a
  // software adapter can send in one system call.
  for (const Job& job : answered_) {
    PathConnection& connection = connections_->connection(job.connection);
    const bool invalidates = job.header.invalidate_reply_key;
    if (invalidates) connection.invalidate_remote(job.header.reply_buffer->key);
    const Immediate response = Immediate::response(job.chunk, job.error, invalidates);
    if (is_short_reply(job)) {
      connection.write(reply_of(job), *job.header.reply_buffer, response);
    } else {
      connection.notify(response);
    }
    traffic_.count(job.header.direction, job.data_size);
    busy_[job.chunk] = false;
    --in_flight_;
  }
  for (const Job& job : answered_) connections_->flush(job.connection);
  answered_.clear();
  last_busy_ = now;
}

}  // namespace softhca::rtrs
