#include "rtrs/client_path.hpp"

#include <sys/random.h>

#include <bit>

namespace softhca::rtrs {

Uuid random_uuid() {
  Uuid uuid;
  must(static_cast<int>(getrandom(uuid.data(), uuid.size(), 0)), "get random bytes");
  return uuid;
}

ClientPath::ClientPath(ClientContext& context, const Route& route)
    : counts{.route = route}, context_{context}, wanted_{route} {}

ClientPath::Change ClientPath::advance(Instant now, bool may_create_session) {
  if (stage_ == Stage::kResting) {
    if (now < deadline_) return Change::kNone;
    start_attempt(now, may_create_session);
  }
  if (stage_ != Stage::kConnected && !connections_->failure()) {
    try {
      continue_attempt(now);
    } catch (const Error& error) {
      connections_->fail(error);
    }
    if (stage_ == Stage::kConnected) return Change::kConnected;
  }
  return connections_->failure() ? end_attempt(now) : Change::kNone;
}

ConnectRequest ClientPath::connect_request(std::uint16_t connection) const {
  return {.connection = connection,
          .connection_count = static_cast<std::uint16_t>(context_.options.connections + 1),
          .attempt = attempt_,
          .path = uuid_,
          .session = context_.session,
          .may_create_session = may_create_session_};
}

ConnectRequest ClientPath::inquiry() const {
  ConnectRequest request = connect_request(0);
  request.attempt = last_connected_attempt_ + 1;
  request.may_create_session = false;
  return request;
}

void ClientPath::start_attempt(Instant now, bool may_create_session) {
  const ClientOptions& options = context_.options;
  ++attempt_;
  may_create_session_ = may_create_session;
  attempt_started_ = now;

  // The connection manager repeats a lost request only after seconds, so new attempts find a
  // repaired path sooner. They wait 1, 2, 1, 4, 1, 2, 1, 8... units, in case the server is slow.
  Duration patience = options.connect_timeout;
  if (has_ever_connected_) {
    const auto count = static_cast<std::uint16_t>(attempt_ - last_connected_attempt_);
    const Duration unit = std::max(options.heartbeat.timeout / 2, 3 * accept_time_);
    patience = std::min(patience, unit * (1 << std::countr_zero(count)));
  }
  deadline_ = now + patience;

  // A response with an invalidation takes two receives.
  connections_ = std::make_unique<ConnectionSet>(
      context_.reactor, ConnectionSet::Shape{.connections = connect_request(0).connection_count,
                                             .receives = 2U * options.max_requests + 8,
                                             .receive_size = KeyRenewal::kSize});
  chunks_.clear();
  connections_->connect(wanted_, connect_request(0));
  requested_ = 1;
  stage_ = Stage::kConnecting;
}

void ClientPath::continue_attempt(Instant now) {
  if (stage_ == Stage::kConnecting && connections_->established() == requested_) {
    if (requested_ == 1) {
      adopt(connections_->reply());
      accept_time_ = now - attempt_started_;
      counts.route.source =
          Address{*rdma_get_local_addr(connections_->connection(0).id())}.with_port(0);
      counts.device = connections_->device_name();
    }
    deadline_ = now + context_.options.connect_timeout;
    if (requested_ < connections_->shape().connections) {
      connections_->connect(counts.route, connect_request(requested_));
      ++requested_;
    } else {
      const unsigned exposure =
          context_.options.invalidate_keys ? IBV_ACCESS_MW_BIND : IBV_ACCESS_REMOTE_WRITE;
      region_ = &connections_->register_memory(context_.buffers->bytes(),
                                               IBV_ACCESS_LOCAL_WRITE | exposure);
      connections_->expect_info(info_response_size(server_.geometry.queue_depth));
      connections_->send_info(encode_info_request(context_.options.session_name));
      stage_ = Stage::kExchangingInfo;
    }
  } else if (!chunks_.empty()) {
    stage_ = Stage::kConnected;
    if (has_ever_connected_) ++counts.reconnects;
    has_ever_connected_ = true;
    last_connected_attempt_ = attempt_;
  } else if (now >= deadline_) {
    throw Error{ETIMEDOUT, "no answer in " + in_words(now - attempt_started_)};
  }
}

void ClientPath::adopt(const std::optional<ConnectReply>& reply) {
  if (!reply || reply->error != 0 || !reply->geometry.is_usable()) {
    throw Error{EPROTO, "the server does not speak RTRS 2"};
  }
  server_ = *reply;
  const Geometry& offered = server_.geometry;
  Geometry& ours = context_.geometry;
  if (!context_.buffers) {
    ours = offered;
    ours.queue_depth = std::min(offered.queue_depth, context_.options.max_requests);
    context_.buffers.emplace(ours.queue_depth * ours.chunk_size());
  } else if (offered.queue_depth < ours.queue_depth || offered.max_data_size < ours.max_data_size ||
             offered.max_header_size < ours.max_header_size) {
    throw Error{EPROTO, "the server now has fewer or smaller chunks than this session uses"};
  }
}

ClientPath::Change ClientPath::end_attempt(Instant now) {
  const Stage reached = std::exchange(stage_, Stage::kResting);
  last_error_ = *connections_->failure();
  if (reached == Stage::kExchangingInfo && last_error_.code() == ECONNRESET) {
    last_error_ = {ECONNRESET, "the server hung up on hearing the session's name " +
                                   printable(context_.options.session_name) + "; is it in use?"};
  }
  connections_.reset();
  deadline_ = now + context_.options.reconnect_delay;
  if (reached == Stage::kConnected) return Change::kLost;
  ++counts.failed_reconnects;
  return Change::kAttemptFailed;
}

void ClientPath::send(const Outgoing& request) try {
  const auto number = static_cast<std::uint16_t>(1 + request.chunk % context_.options.connections);
  PathConnection& connection = connections_->connection(number);
  const bool is_read = request.direction == Direction::kRead;
  RequestHeader header{.direction = request.direction, .message_size = request.message_size};
  if (is_read && request.data_size > 0) {
    header.reply_buffer = expose(connection, request);
    header.invalidate_reply_key = context_.options.invalidate_keys;
  }

  const MutableBytes buffer = context_.buffer(request.chunk);
  const std::uint32_t header_offset = request.data_size + request.message_size;
  const std::size_t start = is_read ? request.data_size : 0;
  const std::size_t end = header_offset + encode(header, buffer.subspan(header_offset));
  RemoteBuffer target = chunks_[request.chunk].remote;
  target.address += start;
  connection.write(
      slice(*region_, buffer.subspan(start, end - start)), target,
      Immediate::request({request.chunk, header_offset}, server_.geometry.queue_depth));
} catch (const Error& error) {
  connections_->fail(error);
}

void ClientPath::flush() {
  if (stage_ != Stage::kConnected) return;
  for (std::uint16_t number = 1; number < connections_->shape().connections; ++number) {
    connections_->flush(number);
  }
}

RemoteBuffer ClientPath::expose(PathConnection& connection, const Outgoing& request) {
  const Bytes data = context_.buffer(request.chunk).first(request.data_size);
  if (!context_.options.invalidate_keys)
    return {address_of(data), region_->rkey, request.data_size};

  Chunk& chunk = chunks_[request.chunk];
  if (chunk.window == nullptr) {
    chunk.window = &connections_->allocate_window();
    chunk.window_key = chunk.window->rkey;
  }
  chunk.window_key = ibv_inc_rkey(chunk.window_key);
  chunk.window_is_bound = true;
  connection.bind(*chunk.window, chunk.window_key, *region_, data);
  return {address_of(data), chunk.window_key, request.data_size};
}

void ClientPath::receive(const Arrival& arrival) {
  if (chunks_.empty()) return receive_info(arrival.message);
  // Without an immediate it is the invalidation that comes before a response.
  if (!arrival.immediate) return;
  const Immediate::Type type = arrival.immediate->type();
  if (type == Immediate::Type::kResponse || type == Immediate::Type::kResponseAfterInvalidate) {
    receive_response(arrival);
  }
}

void ClientPath::receive_info(Bytes message) {
  const auto remote = stage_ == Stage::kExchangingInfo
                          ? decode_info_response(message, server_.geometry)
                          : std::nullopt;
  if (!remote) throw Error{EPROTO, "the server's description of its chunks is malformed"};
  for (const RemoteBuffer& descriptor : std::span{*remote}.first(context_.geometry.queue_depth)) {
    chunks_.push_back({descriptor});
  }
}

void ClientPath::receive_response(const Arrival& arrival) {
  const Immediate immediate = *arrival.immediate;
  const std::uint32_t number = immediate.response_chunk();
  if (number >= chunks_.size()) throw Error{EPROTO, "a response names a chunk that is not in use"};
  Chunk& chunk = chunks_[number];

  if (server_.renews_keys) {
    const auto renewal = decode_key_renewal(arrival.message);
    if (!renewal || renewal->chunk != number) throw Error{EPROTO, "a response lacks its new key"};
    chunk.remote.key = renewal->key;
  }
  if (chunk.window_is_bound && immediate.type() != Immediate::Type::kResponseAfterInvalidate) {
    connections_->connection(arrival.connection).invalidate_local(chunk.window_key);
    connections_->flush(arrival.connection);
  }
  chunk.window_is_bound = false;
  context_.on_response(*this, number, immediate.response_error());
}

ClientPathStatus ClientPath::status() const {
  ClientPathStatus status = counts;
  status.last_error = last_error_.what();
  if (is_connected()) {
    status.state = PathState::kConnected;
    status.latency = connections_->heartbeats().latency();
  } else {
    status.state = has_ever_connected_ ? PathState::kDisconnected : PathState::kConnecting;
  }
  return status;
}

}  // namespace softhca::rtrs
