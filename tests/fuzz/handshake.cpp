// What another process of the host can send to a running device: rings, sound or not, packets that
// it passes on, and envelopes for the connection manager. Runs under `softhca run --link local`.
#include <fcntl.h>
#include <sys/socket.h>

#include <thread>

#include "core/wire/packet.hpp"
#include "live_device.hpp"
#include "runtime/cm/cm_envelope.hpp"
#include "runtime/links/ring/ring_file.hpp"
#include "runtime/progress/dispatcher.hpp"

namespace softhca::fuzz {
namespace {

using rtrs::own;
using rtrs::Owned;
using runtime::Topic;

constexpr std::uint16_t kListeningPort = 7174;
constexpr wire::CommId kCallersId{0x1005};

/// An RC queue pair that is connected to itself.
class LoopedQp {
 public:
  explicit LoopedQp(ibv_context* device)
      : domain_{own(ibv_alloc_pd(device), "allocate a domain")},
        completions_{own(ibv_create_cq(device, 16, nullptr, nullptr, 0), "create a CQ")},
        region_{domain_.get()} {
    ibv_qp_init_attr attributes{.send_cq = completions_.get(),
                                .recv_cq = completions_.get(),
                                .cap{2, 2, 1, 1},
                                .qp_type = IBV_QPT_RC};
    qp_ = ibv_create_qp(domain_.get(), &attributes);
    FUZZ_CHECK(qp_ != nullptr);
    reconnect();
  }
  ~LoopedQp() { ibv_destroy_qp(qp_); }

  Qpn number() const { return Qpn{qp_->qp_num}; }
  const GuardedRegion& region() const { return region_; }

  void reconnect() {
    connect_on_loopback(*qp_, *qp_);
    ibv_sge buffer = region_.first(GuardedRegion::kSize);
    ibv_recv_wr receive{.sg_list = &buffer, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    FUZZ_CHECK(ibv_post_recv(qp_, &receive, &refused) == 0);
  }

  bool can_write() {
    ibv_sge buffer = region_.first(64);
    ibv_send_wr write{.sg_list = &buffer,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED,
                      .wr{.rdma{64, region_.key().value()}}};
    ibv_send_wr* refused = nullptr;
    FUZZ_CHECK(ibv_post_send(qp_, &write, &refused) == 0);
    ibv_wc completion{};
    while (ibv_poll_cq(completions_.get(), 1, &completion) == 0) std::this_thread::yield();
    return completion.status == IBV_WC_SUCCESS;
  }

 private:
  Owned<ibv_pd> domain_;
  Owned<ibv_cq> completions_;
  GuardedRegion region_;
  ibv_qp* qp_ = nullptr;
};

/// The device, with a listener, a QP to aim at and another that must come to no harm.
struct RunningDevice {
  RunningDevice() { FUZZ_CHECK(fcntl(events->fd, F_SETFL, O_NONBLOCK) == 0); }

  rdma_cm_id* listen() const {
    rdma_cm_id* id = nullptr;
    sockaddr_in address{AF_INET, htobe16(kListeningPort), {htobe32(kLoopback.ipv4())}};
    FUZZ_CHECK(rdma_create_id(events.get(), &id, nullptr, RDMA_PS_TCP) == 0 &&
               rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 &&
               rdma_listen(id, 8) == 0);
    return id;
  }

  void refuse_requests() const {
    for (rdma_cm_event* event = nullptr; rdma_get_cm_event(events.get(), &event) == 0;) {
      const Owned<rdma_cm_id> request{event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id
                                                                                    : nullptr};
      rdma_ack_cm_event(event);
    }
  }

  Owned<rdma_event_channel> events = own(rdma_create_event_channel(), "open rdma_cm");
  Owned<rdma_cm_id> listener{listen()};
  LoopedQp victim{listener->verbs};
  LoopedQp bystander{listener->verbs};
};

enum class LocalStep : std::uint8_t { kRing, kForwarded, kCmEnvelope, kAnything, kCount };
enum class Enclosure : std::uint8_t { kRing, kUnsealed, kShort, kSocket, kNone, kCount };

/// A process that has connected to the device.
class Caller {
 public:
  explicit Caller(RunningDevice& device)
      : device_{device},
        connection_{connect_to(name_of_block(adapter::block_of(device.victim.number())))} {
    FUZZ_CHECK(connection_);
  }

  void step(Input& input) {
    switch (input.choose<LocalStep>()) {
      case LocalStep::kRing: return send_ring(input);
      case LocalStep::kForwarded: return send_forwarded(input);
      case LocalStep::kCmEnvelope: return send(Topic::kCmEnvelope, input.block());
      default: {
        const Topic topic{input.byte()};
        const Descriptor enclosure = make(input.choose<Enclosure>());
        if (topic != Topic::kForwardedPacket) send(topic, input.block(), enclosure);
      }
    }
  }

  void hang_up() { hang_up_and_wait(connection_); }

 private:
  void send(Topic topic, Bytes body, const Descriptor& enclosure = {}) {
    const runtime::FrameHeader header{
        .topic = topic, .sender = static_cast<std::uint16_t>(cm::owner_of(kCallersId))};
    send_message(connection_, std::array{bytes_of(header), body},
                 {&enclosure, enclosure ? 1U : 0U});
  }

  static Descriptor make(Enclosure kind) {
    if (kind == Enclosure::kNone) return {};
    if (kind == Enclosure::kRing) return runtime::make_ring_file().value();
    if (kind == Enclosure::kSocket) return Descriptor{socket(AF_UNIX, SOCK_SEQPACKET, 0)};
    Descriptor file{memfd_create("no ring", MFD_ALLOW_SEALING)};
    FUZZ_CHECK(ftruncate(file.get(), kind == Enclosure::kShort ? 4096 : sizeof(transport::Ring)) ==
               0);
    if (kind == Enclosure::kShort) fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK);
    return file;
  }

  void aim(wire::Header& header) const {
    header.dest_qp = header.source_qp = device_.victim.number();
    header.remote_key = device_.victim.region().key();
  }

  /// Gives the packet, if it is one, the victim's number and key.
  void aim(MutableBytes bytes) const {
    wire::Packet packet;
    if (!wire::parse(bytes, packet)) return;
    aim(packet.header);
    wire::write_headers(packet.header, packet.payload.size(), bytes.data());
  }

  void send_ring(Input& input) {
    const Descriptor file = make(input.choose<Enclosure>());
    const std::uint32_t qp = device_.victim.number().value() + input.take<std::uint32_t>();
    if (const auto ring = runtime::map_ring(file)) {
      using transport::RingSeal;
      store_unaligned((*ring)->slots[0].bytes(),
                      transport::RingRoute{{kLoopback, kLoopback}, 1024});
      (*ring)->slots[0].seal = RingSeal{1, RingSeal::Content::kRoute};
      for (std::uint32_t position = 1, last = input.byte() % 8; position <= last; ++position) {
        transport::RingSlot& slot = (*ring)->slots[position];
        auto seal = input.take<RingSeal>();
        seal.lap = 1;
        slot.header = input.take<wire::Header>();
        aim(slot.header);
        slot.seal = seal;
      }
    }
    send(Topic::kRing, bytes_of(qp), file);
    send(Topic::kDoorbell, {});
    // This fails on a sealed file. With any other, a device that has mapped it gets SIGBUS.
    std::ignore = ftruncate(file.get(), 0);
  }

  void send_forwarded(Input& input) {
    Buffer message = input.block();
    constexpr std::size_t kHeaderSize = sizeof(runtime::ForwardingHeader);
    if (message.size() > kHeaderSize) aim(MutableBytes{message}.subspan(kHeaderSize));
    send(Topic::kForwardedPacket, message);
  }

  RunningDevice& device_;
  Descriptor connection_;
};

void run_handshake(Input& input) {
  static RunningDevice device;
  static const DescriptorCount kDescriptors;

  Caller caller{device};
  while (!input.empty()) caller.step(input);
  caller.hang_up();
  device.refuse_requests();
  FUZZ_CHECK(device.victim.region().has_intact_guards());
  FUZZ_CHECK(device.bystander.can_write());
  FUZZ_CHECK(kDescriptors.has_hardly_grown());
  device.victim.reconnect();
}

Seeds handshake_seeds() {
  using enum wire::Operation;
  Seeds seeds;
  for (const wire::Operation operation : {kSendOnly, kWriteOnly, kReadRequest, kFetchAdd}) {
    std::array<std::uint8_t, 56> bytes{};
    const wire::Header header{.opcode = {wire::Service::kRc, operation},
                              .length = 2048,
                              .remote_address = GuardedRegion::kSize - 2048};
    wire::write_headers(header, 0, bytes.data());
    const transport::RingSeal seal{
        .content = transport::RingSeal::Content::kRequest,
        .payload_size = static_cast<std::uint16_t>(operation <= kWriteOnly ? 2048 : 0)};
    seeds.emplace_back()
        .bytes(LocalStep::kRing, Enclosure::kRing)
        .put(0)
        .bytes(1)
        .put(seal, header);
    seeds.emplace_back()
        .bytes(LocalStep::kForwarded)
        .block(Seed{}.put(runtime::ForwardingHeader{{kLoopback, kLoopback}}, bytes).content());
  }
  for (const Enclosure enclosure : {Enclosure::kUnsealed, Enclosure::kShort, Enclosure::kSocket}) {
    seeds.emplace_back().bytes(LocalStep::kRing, enclosure).put(0);
    seeds.emplace_back().bytes(LocalStep::kAnything, Topic::kCall, enclosure).block({});
  }

  wire::Req request{.local_id = kCallersId,
                    .service_id = wire::CmService{.port = kListeningPort}.id(),
                    .mtu = IBV_MTU_1024,
                    .local_gid = kLoopback,
                    .remote_gid = kLoopback};
  wire::CmIpHeader{kLoopback, kLoopback, 1}.write(
      std::span{request.private_data}.first<wire::CmIpHeader::kSize>());
  for (const wire::CmBody& body : std::array<wire::CmBody, 3>{
           request, wire::Rep{kCallersId, kCallersId}, wire::Dreq{kCallersId, kCallersId}}) {
    const runtime::CmEnvelope envelope{
        .source = kLoopback, .destination = kLoopback, .mad = wire::encode_mad({.body = body})};
    seeds.emplace_back().bytes(LocalStep::kCmEnvelope).block(bytes_of(envelope));
  }
  return seeds;
}

}  // namespace

Target handshake() { return {"handshake", run_handshake, handshake_seeds}; }

}  // namespace softhca::fuzz
