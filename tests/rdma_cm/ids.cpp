#include "ids.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstring>

namespace softhca::test {

SocketAddress::SocketAddress(const char* host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST};
  addrinfo* found = nullptr;
  if (getaddrinfo(host, std::to_string(port).c_str(), &hints, &found) != 0) fail("not an address");
  std::memcpy(&storage_, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
}

std::string host_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  must(getnameinfo(address, sizeof(sockaddr_in6), host.data(), host.size(), nullptr, 0,
                   NI_NUMERICHOST));
  return host.data();
}

EventChannel::EventChannel() : channel_{rdma_create_event_channel(), rdma_destroy_event_channel} {
  if (!channel_) must(-1);
}

rdma_cm_event* EventChannel::take(Where where) const {
  if (!readable(channel_->fd)) fail("no event came", where);
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(get(), &event), where);
  return event;
}

CmEvent EventChannel::expect(rdma_cm_event_type type, int status, Where where) const {
  rdma_cm_event* event = take(where);
  for (; event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT && event->event != type; event = take(where)) {
    rdma_ack_cm_event(event);
  }
  CmEvent copy{*event};
  const auto* data = static_cast<const std::uint8_t*>(event->param.conn.private_data);
  copy.private_data.assign(data, data + event->param.conn.private_data_len);
  rdma_ack_cm_event(event);
  if (copy.event != type || copy.status != status) {
    fail(std::string{"got "} + rdma_event_str(copy.event) + " with status " +
             std::to_string(copy.status),
         where);
  }
  return copy;
}

CmId::CmId(const EventChannel& channel, rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(channel.get(), &id, nullptr, space));
  id_.reset(id);
}

void CmId::Destroy::operator()(rdma_cm_id* id) const {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}

int CmId::try_bind(const char* host, std::uint16_t port) const {
  return error_of(rdma_bind_addr(get(), SocketAddress{host, port}.get()));
}

std::uint16_t CmId::listen(const char* host, int backlog) const {
  must(try_bind(host, 0));
  must(rdma_listen(get(), backlog));
  return port();
}

void CmId::resolve(const EventChannel& channel, const char* host, std::uint16_t port) const {
  must(rdma_resolve_addr(get(), nullptr, SocketAddress{host, port}.get(), 2000));
  channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  must(rdma_resolve_route(get(), 2000));
  channel.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void CmId::dial(const EventChannel& channel, std::uint16_t port, const char* host,
                rdma_conn_param* parameters) const {
  resolve(channel, host, port);
  create_qp();
  must(rdma_connect(get(), parameters));
}

void CmId::create_qp() const {
  ibv_qp_init_attr attributes{.cap = {4, 4, 1, 1, 64}, .qp_type = id_->qp_type, .sq_sig_all = 1};
  must(rdma_create_qp(get(), nullptr, &attributes));
}

ibv_qp_attr CmId::query_qp() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  must(ibv_query_qp(id_->qp, &attributes, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT, &initial));
  return attributes;
}

CmId accept_next(const EventChannel& channel, rdma_conn_param* parameters) {
  CmId passive{channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
  passive.create_qp();
  must(rdma_accept(passive.get(), parameters));
  return passive;
}

Loopback::Ends Loopback::connect(const char* host) const {
  CmId active{client};
  active.dial(client, port, host);
  CmId passive = accept_next(server);
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
  return {std::move(active), std::move(passive)};
}

}  // namespace softhca::test
