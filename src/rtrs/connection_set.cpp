#include "rtrs/connection_set.hpp"

#include <array>
#include <system_error>

namespace softhca::rtrs {
namespace {

constexpr int kResolveTimeoutMs = 30'000;  // The owner of the set has a deadline of its own.
constexpr std::uint32_t kInfoReceive = UINT32_MAX;

rdma_conn_param connection_parameters(const PrivateData& data) {
  return {.private_data = data.data(),
          .private_data_len = sizeof data,
          .retry_count = 7,
          .rnr_retry_count = 7};
}

Error explain_reject(int reason, const std::optional<ConnectReply>& reply) {
  constexpr int kNoListener = 8;
  constexpr int kRefusedByPeer = 28;  // Also what a listener on another address causes.
  if (reason == kNoListener || (reason == kRefusedByPeer && !reply)) {
    return {ECONNREFUSED, "no RTRS server listens there"};
  }
  if (!reply || reply->error == 0) {
    return {ECONNREFUSED, "the connection was rejected with reason " + std::to_string(reason)};
  }
  const std::string text = std::generic_category().message(reply->error);
  switch (reply->error) {
    case EACCES: return {EACCES, "the server does not allow this address (" + text + ")"};
    case EEXIST: return {EEXIST, "the session already has a path between these addresses"};
    case ENXIO: return {ENXIO, "the server there does not know this session"};
    default: return {reply->error, "the server refused the connection: " + text};
  }
}

Error explain_event(const CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_DISCONNECTED: return {ECONNRESET, "the peer disconnected"};
    case RDMA_CM_EVENT_UNREACHABLE: return {EHOSTUNREACH, "the peer does not answer"};
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return {ENODEV, "the device was removed"};
    case RDMA_CM_EVENT_ADDR_CHANGE: return {EADDRNOTAVAIL, "the local address has changed"};
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      // The kernel gives a negative errno, and librdmacm -1 for any failure of its own.
      if (event.status == -1) return {ENODEV, "librdmacm cannot use the device; has it failed?"};
      return failure_to("find a route", event.status < 0 ? -event.status : EHOSTUNREACH);
    default: return {ECONNABORTED, rdma_event_str(event.type)};
  }
}

}  // namespace

ConnectionSet::ConnectionSet(Reactor& reactor, Shape shape)
    : reactor_{reactor}, shape_{shape}, connections_(shape.connections) {}

ConnectionSet::~ConnectionSet() {
  if (channel_) reactor_.forget(channel_->fd);
}

rdma_cm_id* ConnectionSet::add_connection(std::uint16_t number, Owned<rdma_cm_id> id) {
  rdma_cm_id& added = *ids_.emplace_back(std::move(id));
  added.context = this;
  connections_[number] = std::make_unique<PathConnection>(number, added);
  return &added;
}

void ConnectionSet::open(ibv_context* device) {
  domain_ = own(ibv_alloc_pd(device), "allocate a protection domain");
  channel_ = own(ibv_create_comp_channel(device), "create a completion channel");
  reactor_.watch(channel_->fd, *this);
  // After an error every work request completes, signalled or not.
  const auto entries =
      static_cast<int>(shape_.connections * (shape_.receives + 1 + PathConnection::kSendDepth));
  completions_ =
      own(ibv_create_cq(device, entries, nullptr, channel_.get(), 0), "create a completion queue");
  receive_buffers_.resize(std::size_t{shape_.connections} * shape_.receives * shape_.receive_size);
  if (!receive_buffers_.empty()) {
    receive_region_ = &register_memory(receive_buffers_, IBV_ACCESS_LOCAL_WRITE);
  }
}

std::string ConnectionSet::device_name() const {
  return domain_ ? ibv_get_device_name(domain_->context->device) : "";
}

void ConnectionSet::create_queue_pair(std::uint16_t number) {
  PathConnection& added = connection(number);
  if (!domain_) open(added.id()->verbs);
  if (added.id()->verbs != domain_->context) {
    throw Error{EXDEV, "the connections of one path are on different devices"};
  }
  added.create_queue_pair(domain_.get(), completions_.get(), shape_.receives + 1);
  if (number != 0) post_receives(number);
}

void ConnectionSet::connect(const Route& route, const ConnectRequest& request) try {
  request_ = request;
  reply_.reset();
  rdma_cm_id* const added = add_connection(request.connection, reactor_.create_id());
  const sockaddr* const source = route.source ? route.source->get() : nullptr;
  must(rdma_resolve_addr(added, const_cast<sockaddr*>(source),
                         const_cast<sockaddr*>(route.destination.get()), kResolveTimeoutMs),
       route.source ? "use these addresses" : "use this address");
} catch (const Error& error) {
  fail(error);
}

void ConnectionSet::accept(Owned<rdma_cm_id> id, std::uint16_t number, const ConnectReply& reply) {
  rdma_cm_id* const caller = add_connection(number, std::move(id));
  try {
    create_queue_pair(number);
    if (number == 0) expect_info(sizeof(InfoRequest));
    const PrivateData data = encode(reply);
    rdma_conn_param parameters = connection_parameters(data);
    must(rdma_accept(caller, &parameters), "accept a connection");
  } catch (const Error& error) {
    reject(*caller, ENOMEM);
    fail(error);
  }
}

void ConnectionSet::reject(rdma_cm_id& id, int error) {
  const PrivateData data = encode(ConnectReply{.error = error});
  rdma_reject(&id, data.data(), sizeof data);
}

void ConnectionSet::handle(const CmEvent& event) try {
  if (failure_) return;
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      must(rdma_resolve_route(event.id, kResolveTimeoutMs), "find a route");
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      create_queue_pair(request_.connection);
      const PrivateData data = encode(request_);
      rdma_conn_param parameters = connection_parameters(data);
      must(rdma_connect(event.id, &parameters), "connect");
      break;
    }
    case RDMA_CM_EVENT_ESTABLISHED:
      reply_ = decode_connect_reply(event.private_data);
      ++established_;
      break;
    case RDMA_CM_EVENT_REJECTED:
      reply_ = decode_connect_reply(event.private_data);
      throw explain_reject(event.status, reply_);
    default: throw explain_event(event);
  }
} catch (const Error& error) {
  fail(error);
}

ibv_mr& ConnectionSet::register_memory(MutableBytes bytes, unsigned access) {
  ibv_mr* const region = ibv_reg_mr(domain_.get(), bytes.data(), bytes.size(), access);
  if (region == nullptr) {
    const int error = errno;
    throw failure_to("register " + std::to_string(bytes.size()) + " bytes (see ulimit -l)", error);
  }
  return *regions_.emplace_back(region);
}

ibv_mw& ConnectionSet::allocate_window() {
  return *windows_.emplace_back(
      own(ibv_alloc_mw(domain_.get(), IBV_MW_TYPE_2), "allocate a memory window"));
}

void ConnectionSet::expect_info(std::size_t size) {
  info_in_.resize(size);
  const ibv_mr& region = register_memory(info_in_, IBV_ACCESS_LOCAL_WRITE);
  connection(0).post_receive(kInfoReceive, slice(region, info_in_));
  post_receives(0);
}

void ConnectionSet::send_info(Bytes message) {
  info_out_.assign(message.begin(), message.end());
  connection(0).send(slice(register_memory(info_out_, 0), info_out_));
  connection(0).flush();
}

Bytes ConnectionSet::receive_buffer(WorkId id) const {
  if (id.number == kInfoReceive) return info_in_;
  const std::size_t index = std::size_t{id.connection} * shape_.receives + id.number;
  return Bytes{receive_buffers_}.subspan(index * shape_.receive_size, shape_.receive_size);
}

void ConnectionSet::post_receive(WorkId id) {
  connection(id.connection)
      .post_receive(id.number,
                    receive_region_ ? slice(*receive_region_, receive_buffer(id)) : ibv_sge{});
}

void ConnectionSet::post_receives(std::uint16_t number) {
  for (std::uint32_t i = 0; i < shape_.receives; ++i) post_receive({number, false, i});
}

bool ConnectionSet::poll(Receiver& receiver) try {
  if (failure_ || !completions_) return false;
  std::array<ibv_wc, 64> batch;
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  if (count < 0) throw Error{EIO, "the completion queue has failed"};
  for (auto rest = std::span{batch}.first(count); !rest.empty(); rest = rest.subspan(1)) {
    if (rest.front().status != IBV_WC_SUCCESS) throw explain(rest);
    complete(rest.front(), receiver);
  }
  return count > 0;
} catch (const Error& error) {
  fail(error);
  return true;
}

Error ConnectionSet::explain(std::span<const ibv_wc> failed) const {
  // The completion with the cause may come after those of the receives that it has flushed.
  for (ibv_wc next{};; failed = {&next, 1}) {
    for (const ibv_wc& completion : failed) {
      if (completion.status != IBV_WC_SUCCESS && completion.status != IBV_WC_WR_FLUSH_ERR) {
        return {EIO, ibv_wc_status_str(completion.status)};
      }
    }
    if (ibv_poll_cq(completions_.get(), 1, &next) != 1) return {ECONNRESET, "the connection broke"};
  }
}

void ConnectionSet::complete(const ibv_wc& completion, Receiver& receiver) {
  const WorkId id = WorkId::unpack(completion.wr_id);
  PathConnection& source = connection(id.connection);
  if (id.is_send) {
    source.complete_sends(id.number);
    source.flush();
    return;
  }

  heartbeats_.hear();
  Arrival arrival{.connection = id.connection};
  if (completion.opcode == IBV_WC_RECV) {
    const Bytes buffer = receive_buffer(id);
    arrival.message = buffer.first(std::min<std::size_t>(completion.byte_len, buffer.size()));
  }
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    arrival.immediate = Immediate{ntohl(completion.imm_data)};
  }
  if (arrival.immediate && arrival.immediate->type() == Immediate::Type::kHeartbeat) {
    source.notify(Immediate{Immediate::Type::kHeartbeatAnswer});
    source.flush();
  } else if (arrival.immediate && arrival.immediate->type() == Immediate::Type::kHeartbeatAnswer) {
    heartbeats_.hear_answer(Clock::now());
  } else {
    receiver.receive(arrival);
  }
  if (id.number != kInfoReceive) post_receive(id);

  // No request needs more than three sends, and its chunk is busy until they have arrived.
  if (source.backlog() > std::size_t{4} * shape_.receives) {
    throw Error{ENOBUFS, "the peer keeps sending, but takes no answers"};
  }
}

void ConnectionSet::flush(std::uint16_t number) try {
  if (!failure_) connection(number).flush();
} catch (const Error& error) {
  fail(error);
}

void ConnectionSet::arm() {
  if (armed_ || failure_ || !completions_) return;
  armed_ = true;
  if (const int error = ibv_req_notify_cq(completions_.get(), 0)) {
    fail(failure_to("ask for completion events", error));
  }
}

void ConnectionSet::take_notifications() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &context) != 0) return;
  ibv_ack_cq_events(queue, 1);
  armed_ = false;
}

void ConnectionSet::tick(Instant now, const Heartbeat& timing, bool peer_was_heard) {
  switch (heartbeats_.tick(now, timing, peer_was_heard)) {
    case HeartbeatMonitor::Step::kWait: break;
    case HeartbeatMonitor::Step::kFail: fail({ETIMEDOUT, "heartbeats go unanswered"}); break;
    case HeartbeatMonitor::Step::kSendHeartbeat:
      connection(0).notify(Immediate{Immediate::Type::kHeartbeat});
      flush(0);
  }
}

void ConnectionSet::fail(const Error& error) {
  if (!failure_) failure_ = error;
}

}  // namespace softhca::rtrs
