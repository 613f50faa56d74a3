// One rdma_cm_id, with the rules, events and statuses of Linux.
#pragma once

#include "core/cm/addressing.hpp"
#include "core/cm/agent.hpp"
#include "core/cm/channel.hpp"

namespace softhca::cm {

/// What the ids of a process share.
struct IdContext {
  Environment& environment;
  Agent agent;
  PortTable ports;
  /// When to look again at each address that is being resolved.
  Timers<Handle> resolutions;
  std::unordered_map<CommId, Handle> ids_by_connection;
  std::minstd_rand random;
};

class Id {
 public:
  static constexpr std::uint32_t kMaxBacklog = 1024;

  /// `cookie` is the library's name for the id. That of a connect request has none until accept.
  Id(IdContext& context, Handle handle, Channel& channel, std::uint64_t cookie,
     wire::PortSpace space, ibv_qp_type type);

  Result<> listen(std::uint32_t backlog);
  Result<> resolve_address(const std::optional<Endpoint>& source, const Endpoint& destination,
                           Duration timeout, Instant now);
  /// With no `route`, works one out.
  Result<> resolve_route(const std::optional<Path>& route = std::nullopt);
  Result<> connect(const Parameters& parameters, Instant now);
  Result<> accept(std::uint64_t cookie, const Parameters& parameters, Instant now);
  /// The active side's QP is ready: rdma_establish().
  Result<> confirm(Instant now);
  /// Data has reached the passive side's QP: rdma_notify().
  Result<> notify_established(Instant now);
  Result<> reject(wire::RejectReason reason, const Parameters& parameters, Instant now);
  /// If the connection is now refused, the peer is told that `failure` came first.
  void note_failure(const std::string& failure, Instant now);
  Result<> disconnect(Instant now);
  Result<> set_ack_timeout(std::uint8_t timeout);
  Result<QpAttributes> qp_attributes(ibv_qp_state state) const;
  /// Queues an event of the program's own: rdma_write_cm_event().
  Result<> write_event(EventType type, int status, std::uint64_t argument);

  /// Makes this the id of a request that `listener` has room for, and tells the listener.
  void take_request(Id& listener, CommId connection, const Path& path, const Attachment& attachment,
                    Instant now);
  void handle(const Indication& indication, Instant now);
  void poll_address(Instant now);
  /// The id loses its connection and its port, and gets DEVICE_REMOVAL.
  void lose_device(Instant now);
  /// The id only gets ADDR_CHANGE. As on Linux, the rest is for the program to do.
  void lose_address() { post({.type = EventType::kAddrChange}); }
  /// Ends the connection, if there is one. The last call before the destructor.
  void close(Instant now);

  Handle handle() const { return handle_; }
  ibv_qp_type type() const { return type_; }
  bool has_room_for_request() const { return mailbox_.waiting_requests() < backlog_; }
  /// The state of the connection, or before there is one, of the addressing.
  std::string_view state_name() const;
  /// For example "id 3 (192.0.2.1:40000 to 192.0.2.2:7174)".
  std::string describe() const;
  /// Null until the id connects.
  const Connection* connection() const { return context_.agent.find(connection_); }
  Addressing& addressing() { return addressing_; }
  const Addressing& addressing() const { return addressing_; }
  Mailbox& mailbox() { return mailbox_; }
  const Mailbox& mailbox() const { return mailbox_; }

 private:
  Result<> reject_if_failed(Result<> accepted, Instant now);
  template <typename Action>
  Result<> act(std::string_view call, Instant now, Action action);
  void attach(CommId connection);
  void post(Event event);
  Event event_for(const Indication& indication) const;

  IdContext& context_;
  Handle handle_;
  std::uint64_t cookie_;
  ibv_qp_type type_;
  Mailbox mailbox_;
  Addressing addressing_;
  CommId connection_{};
  Psn starting_psn_;
  std::optional<std::uint8_t> ack_timeout_;
  std::uint32_t backlog_ = 0;
  bool disconnected_ = false;
};

}  // namespace softhca::cm
