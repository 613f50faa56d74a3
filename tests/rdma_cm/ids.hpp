// Event channels and ids for tests, on top of the verbs fixture.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <string>
#include <vector>

#include "fixture/check.hpp"
#include "fixture/peer.hpp"

namespace softhca::test {

/// An IPv4 or IPv6 address and a port.
class SocketAddress {
 public:
  SocketAddress(const char* host, std::uint16_t port);
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }

 private:
  sockaddr_storage storage_{};
};

/// "192.0.2.1" or "::1".
std::string host_of(const sockaddr* address);

/// The errno of a librdmacm call, or 0.
inline int error_of(int result) { return result == 0 ? 0 : errno; }

/// A copy of an event that has been acknowledged.
struct CmEvent : rdma_cm_event {
  std::vector<std::uint8_t> private_data;
};

class EventChannel {
 public:
  EventChannel();

  rdma_event_channel* get() const { return channel_.get(); }
  /// Waits for an event. The caller acknowledges it.
  rdma_cm_event* take(Where where = Where::current()) const;
  /// Waits for the next event other than TIMEWAIT_EXIT, which must be this one.
  CmEvent expect(rdma_cm_event_type type, int status = 0, Where where = Where::current()) const;

 private:
  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> channel_;
};

/// An id, with its QP if it has been given one.
class CmId {
 public:
  explicit CmId(const EventChannel& channel, rdma_port_space space = RDMA_PS_TCP);
  /// Takes over the id of a connect request.
  explicit CmId(const CmEvent& request) : id_{request.id} {}

  rdma_cm_id* get() const { return id_.get(); }
  rdma_cm_id* operator->() const { return get(); }
  void destroy() { id_.reset(); }

  [[nodiscard]] int try_bind(const char* host, std::uint16_t port) const;
  /// Listens on an ephemeral port, and returns it.
  std::uint16_t listen(const char* host = "127.0.0.1", int backlog = 0) const;
  void resolve(const EventChannel& channel, const char* host, std::uint16_t port) const;
  /// Resolves, makes a QP and connects.
  void dial(const EventChannel& channel, std::uint16_t port, const char* host = "127.0.0.1",
            rdma_conn_param* parameters = nullptr) const;
  void create_qp() const;
  ibv_qp_attr query_qp() const;
  std::uint16_t port() const { return ntohs(rdma_get_src_port(get())); }

  template <typename Value>
  [[nodiscard]] int try_option(int name, Value value) const {
    return error_of(rdma_set_option(get(), RDMA_OPTION_ID, name, &value, sizeof value));
  }

 private:
  struct Destroy {
    void operator()(rdma_cm_id* id) const;
  };
  std::unique_ptr<rdma_cm_id, Destroy> id_;
};

/// Waits for a request, and accepts it with a new QP.
CmId accept_next(const EventChannel& channel, rdma_conn_param* parameters = nullptr);

/// A listener and the channels of both sides, all in this process.
struct Loopback {
  explicit Loopback(const char* host = "127.0.0.1", rdma_port_space space = RDMA_PS_TCP)
      : listener{server, space}, port{listener.listen(host)} {}

  struct Ends {
    CmId active;
    CmId passive;
  };
  Ends connect(const char* host = "127.0.0.1") const;

  EventChannel server;
  EventChannel client;
  CmId listener;
  std::uint16_t port;
};

}  // namespace softhca::test
