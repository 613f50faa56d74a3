#include "runtime/cm/connection_service.hpp"

#include <algorithm>

#include "os/exit_lock.hpp"
#include "os/random.hpp"
#include "runtime/observe/trace/tracer.hpp"

namespace softhca::runtime {
namespace {

void trace_transition(const cm::Connection& connection, const char* trigger) {
  Tracer* tracer = Tracer::find();
  if (tracer == nullptr) return;
  tracer->mark(kManagementQpn, "cm", name_of(connection.state()),
               {{"connection", static_cast<std::uint64_t>(connection.id())},
                {"peer", connection.remote().to_string()},
                {"trigger", trigger}});
}

}  // namespace

static_assert(adapter::kBlockCount == 1U << cm::kOwnerBits, "an owner is a process's first block");

ConnectionService::Running::Running(ConnectionService& service, const LockTable& claims,
                                    cm::Owner owner)
    : environment{service.settings_, service.ports_, service.udp_, service.log_, claims, owner},
      manager{environment,
              {.owner = owner,
               .seed = static_cast<std::uint32_t>(random_number()),
               .timeout_scale = service.settings_.timeout_scale,
               .fabric = static_cast<cm::FabricTag>(
                   hash_to_bits(service.settings_.fabric, cm::kFabricTagBits)),
               .reports_deaths_at = std::bind_front(&CmPorts::is_local, &service.ports_),
               .on_transition = trace_transition}},
      router{{service.settings_, service.log_, service.directory_, service.udp_, service.ports_,
              service.management_qp_, service.tap_},
             environment.claims(),
             manager,
             owner} {}

/// As run(), for what the progress thread brings.
template <typename Action>
void ConnectionService::serve(Action action) {
  if (const auto started = start(); !started) {
    return log_.notice(describe(started.error()));
  }
  run([&](cm::Manager& manager, Instant time) { action(manager.agent(), time); });
}

ConnectionService::ConnectionService(const Settings& settings, Log& log, Capture& capture,
                                     EventLoop& loop, Directory& directory, UdpReceiver& udp,
                                     const Devices& devices, HostNetwork& network)
    : settings_{settings},
      log_{log},
      directory_{directory},
      udp_{udp},
      ports_{devices, network},
      management_qp_{settings.port, log, udp.reports(),
                     std::bind_front(&ConnectionService::take_bounce, this)},
      alarm_{loop.add_alarm([this] { take_alarm(); })},
      tap_{settings, capture, log} {
  directory.on_frame(Topic::kCmEnvelope, std::bind_front(&ConnectionService::take_envelope, this));
  directory.on_hang_up(std::bind_front(&ConnectionService::take_hang_up, this));
}

Result<> ConnectionService::start() {
  const NoCancel guard;
  const std::scoped_lock lock{mutex_};
  if (running_) return {};
  const auto self = static_cast<cm::Owner>(directory_.first_block());
  const auto claims = LockTable::open(directory_.name_for({}));
  SOFTHCA_TRY(claims);
  auto started = std::make_unique<Running>(*this, *claims, self);
  const bool is_announced = started->environment.claims().announce_process();
  if (!is_announced)
    return system_error("lock /proc/thread-self/ns/net, which holds rdma_cm's ports");
  running_ = std::move(started);
  return {};
}

void ConnectionService::prepare_for_exit() {
  const NoCancel guard;
  const auto lock = lock_for_exit(mutex_, 200ms);
  if (!lock || !running_) return;
  running_->manager.end_connections(now());
  settle(now());
  running_->router.send_delayed(now());
}

void ConnectionService::for_each_id(const std::function<void(const cm::Id&)>& action) {
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  for (const cm::Id* id : running_->manager.ids()) action(*id);
}

void ConnectionService::report_removal(const Device& device) {
  ports_.note_removal(device);
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  running_->manager.lose_device(device.profile().device_index, now());
  settle(now());
}

void ConnectionService::report_lost_address(const Device& device, const Port& port,
                                            const Gid& address) {
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  running_->manager.lose_address(device.profile().device_index, port.number(), address);
}

PortSet ConnectionService::ports_with_ids(const Device& device) {
  PortSet ports;
  for_each_id([&](const cm::Id& id) {
    const cm::Addressing& addressing = id.addressing();
    if (!addressing.is_on(device.profile().device_index)) return;
    ports |= PortSet::of(addressing.attachment().port);
  });
  return ports;
}

void ConnectionService::report_address_change(const Device& device, PortSet ports) {
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  for (cm::Id* id : running_->manager.ids()) {
    const cm::Addressing& addressing = id->addressing();
    const bool is_on_device = addressing.is_on(device.profile().device_index);
    if (is_on_device && ports.contains(addressing.attachment().port)) id->lose_address();
  }
}

// ---- What the progress thread brings ----

void ConnectionService::receive(const Datagrams& datagrams) {
  const wire::Path& path = datagrams.envelope.path;
  datagrams.for_each_packet([&](Bytes bytes, bool is_intact) {
    if (!is_intact) take_damaged(datagrams, bytes);
    const auto message = is_intact ? cm_message_in(bytes) : std::nullopt;
    if (!message) return ports_.find_or_first(path.destination).count_discard(is_intact);
    const cm::Packet packet{path.source, path.destination, *message};
    serve([&](cm::Agent&, Instant time) {
      running_->router.take_for_host(packet, datagrams.ingress, time);
    });
  });
}

/// A request carries its sender's idea of both addresses, so it shows address translation.
void ConnectionService::take_damaged(const Datagrams& datagrams, Bytes bytes) {
  udp_.return_damaged(datagrams, bytes);
  if (has_seen_translation_ || bytes.size() < wire::kIcrcSize) return;
  const auto message = cm_message_in(bytes.first(bytes.size() - wire::kIcrcSize));
  const auto* req = message ? std::get_if<wire::Req>(&message->body) : nullptr;
  const wire::Path& path = datagrams.envelope.path;
  if (req == nullptr || (req->local_gid == path.source && req->remote_gid == path.destination))
    return;
  has_seen_translation_ = true;
  udp_.reports().notice(path.destination, req->local_gid,
                        cause::AddressTranslated{cause::AddressFact::of(path.source),
                                                 cause::AddressFact::of(path.destination)});
}

void ConnectionService::take_envelope(const Directory::Frame& frame) {
  if (frame.body.size() != sizeof(CmEnvelope)) return;
  const auto envelope = load_unaligned<CmEnvelope>(frame.body.data());
  const auto sender = static_cast<cm::Owner>(frame.sender->block());
  serve([&](cm::Agent&, Instant time) { running_->router.take_envelope(envelope, sender, time); });
}

void ConnectionService::take_hang_up(const PeerChannel& channel) {
  const std::scoped_lock lock{mutex_};
  if (!running_ || channel.block() == 0 || directory_.is_connected_to(channel.block())) return;
  const Instant time = now();
  running_->manager.agent().handle_death(static_cast<cm::Owner>(channel.block()), time);
  settle(time);
}

void ConnectionService::take_bounce(const cm::Packet& packet, const Cause& cause) {
  serve([&](cm::Agent& agent, Instant time) {
    if (cause.as<cause::PortClosed>()) {
      // A host sends few ICMP errors, so the other processes may never get one of their own.
      if (const auto since = agent.handle_bounce(packet, time)) {
        running_->router.broadcast({.kind = CmEnvelope::Kind::kEmptyHost,
                                    .since = *since,
                                    .destination = packet.destination});
      }
      return;
    }
    const wire::CmBody& body = packet.message.body;
    const cm::Connection* connection = agent.find(wire::local_id_of(body));
    if (!cm::service_of(body) || connection == nullptr ||
        connection->remote() != packet.destination)
      return;
    const cm::Packet request{connection->local(), packet.destination, packet.message};
    udp_.reports().notice(request.source, request.destination, cause);
    // The other faults may pass, but no repeat of a translated request can succeed.
    if (cause.as<cause::AddressTranslated>() && std::holds_alternative<wire::Req>(body)) {
      agent.handle_packet(request.answer(wire::Rej{.remote_id = connection->id(),
                                                   .reason = wire::RejectReason::kInvalidGid}),
                          time);
    }
  });
}

void ConnectionService::take_alarm() {
  run([&](cm::Manager& manager, Instant time) {
    alarm_time_ = kNever;
    running_->router.release_held(time);
    manager.handle_timeout(time);
  });
}

void ConnectionService::settle(Instant time) {
  CmRouter& router = running_->router;
  router.send_all(time);
  // The alarm is never put back: ringing in vain costs less than waking its thread to change it.
  const Instant deadline = std::min(running_->manager.deadline(), router.deadline(time));
  if (deadline >= alarm_time_) return;
  alarm_time_ = deadline;
  alarm_.set(deadline);
}

}  // namespace softhca::runtime
