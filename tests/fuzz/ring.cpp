// Both ends of a ring, while the input writes what it likes into the shared memory.
#include "conversation.hpp"
#include "core/transport/ring/ring_link.hpp"
#include "core/transport/ring/ring_reader.hpp"
#include "os/clock.hpp"
#include "runtime/links/ring/ring_file.hpp"

namespace softhca::fuzz {
namespace {

using transport::Ring;
using transport::RingSeal;
using transport::RingSlot;

enum class RingStep : std::uint8_t {
  kProgram,
  kRead,
  kDamageBytes,
  kRelabel,
  kMakeUp,
  kMoveConsumed,
  kDecline,
  kCount,
};

/// Checks that the reader hands on nothing from outside its ring.
class PayloadBounds final : public transport::Inspector {
 public:
  explicit PayloadBounds(const Ring& ring) : ring_{bytes_of(ring)} {}

  bool admit(const transport::Arrival& packet) override {
    FUZZ_CHECK(packet.payload.data() >= ring_.data() &&
               packet.payload.data() + packet.payload.size() <= ring_.data() + ring_.size());
    return true;
  }
  std::optional<InjectedFailure> judge(const Gid& /*peer*/, Qpn /*qp*/,
                                       wire::Opcode /*only*/) override {
    return std::nullopt;
  }

 private:
  Bytes ring_;
};

/// A process that is always there, and needs no waking.
class LivePeer final : public transport::RingPeer {
 public:
  transport::PeerId id() const override { return {}; }
  void ring_doorbell() const override {}
  bool is_gone() const override { return false; }
  std::optional<Instant> seen_running_at() const override { return std::nullopt; }
  bool has_unread_messages() const override { return false; }
  transport::PeerState state() const override { return transport::PeerState::kUnknown; }
};

/// A new file for each input would spend most of the time on page faults.
std::shared_ptr<Ring> map_shared_ring() {
  static const Descriptor kFile = runtime::make_ring_file().value();
  return runtime::map_ring(kFile).value();
}

class RingScene {
 public:
  RingScene(const Conversation::Setup& setup, bool is_inspected, std::shared_ptr<Ring> readers_view)
      : ring_{*readers_view},
        bounds_{ring_},
        conversation_{setup, writer_},
        reader_{std::make_unique<LivePeer>(), std::move(readers_view), conversation_.shard(),
                outgoing_} {
    std::memset(static_cast<void*>(&ring_), 0, offsetof(Ring, data));
    // With an inspector, the cursor acknowledges nothing.
    if (is_inspected) conversation_.shard().set_inspector(bounds_);
  }
  ~RingScene() { conversation_.finish(); }

  void step(Input& input) {
    switch (input.choose<RingStep>()) {
      case RingStep::kProgram: conversation_.act(input); break;
      case RingStep::kRead: read(); break;
      case RingStep::kDamageBytes:
        input.damage({unread_slot(input).bytes(), sizeof(wire::Header)});
        break;
      case RingStep::kRelabel: relabel(unread_slot(input), input); break;
      case RingStep::kMakeUp: make_up(input); break;
      case RingStep::kDecline: decline(read_ + input.byte() % 8); break;
      default: ring_.consumed = input.take<Ring::Position>();
    }
    outgoing_.take_cursors(false);
    conversation_.settle();
    outgoing_.publish();
  }

 private:
  RingSlot& unread_slot(Input& input) { return ring_.slot_at(read_ + input.byte() % 8); }
  static void relabel(RingSlot& slot, Input& input) {
    RingSeal seal = input.take<RingSeal>();
    seal.lap = slot.lap();
    slot.seal = seal;
  }
  void decline(std::uint32_t position) { ring_.declined[position % Ring::kSlots] = 1; }

  void read() {
    if (!reader_.has_packets()) return;
    reader_.read();
    read_ = ring_.consumed.load().slot;
  }

  /// Takes the place of the next two slots: one for a path, and one for a packet.
  void make_up(Input& input) {
    RingSlot& slot = ring_.slot_at(read_ + 1);
    slot.seal = RingSeal{.lap = Ring::lap_of(read_ + 1)};
    relabel(slot, input);
    slot.header = input.take<wire::Header>();
    const transport::RingRoute route{conversation_.aim(slot.header, input),
                                     input.take<std::uint16_t>(), input.byte() % 2U, input.byte()};
    store_unaligned(ring_.slot_at(read_).bytes(), route);
    ring_.slot_at(read_).seal = RingSeal{Ring::lap_of(read_), RingSeal::Content::kRoute};
    read();
  }

  Ring& ring_;
  std::uint32_t read_ = 0;
  PayloadBounds bounds_;
  transport::DeferredWork deferred_;
  transport::OutgoingRings outgoing_{kSteadyClock, deferred_};
  std::shared_ptr<transport::RingLink> writer_ =
      outgoing_.add({}, std::make_unique<LivePeer>(), map_shared_ring());
  Conversation conversation_;
  transport::RingReader reader_;
};

void run_ring(Input& input) {
  RingScene scene{input.take<Conversation::Setup>(), input.byte() % 2 == 0, map_shared_ring()};
  while (!input.empty()) scene.step(input);
}

Seeds ring_seeds() {
  Seeds seeds;
  for (std::uint8_t service = 0; service < Conversation::kServiceCount; ++service) {
    for (const ibv_wr_opcode opcode : kSendOpcodes) {
      const bool is_inspected = seeds.size() % 2 == 0;
      Seed& seed =
          seeds.emplace_back().put(Conversation::Setup{.service = service}).bytes(!is_inspected);
      for (const std::uint16_t length : {8, 900, 60'000}) {
        Conversation::write_receive(seed.bytes(RingStep::kProgram));
        Conversation::write_send(seed.bytes(RingStep::kProgram), opcode, length);
        seed.bytes(RingStep::kRead, RingStep::kRead);
      }

      constexpr std::array kServices{wire::Service::kRc, wire::Service::kUc, wire::Service::kUd,
                                     wire::Service::kXrc};
      const wire::Header header{.opcode = {kServices[service], transport::kVerbs[opcode].only},
                                .length = 3000,
                                .remote_address = 3000};
      Conversation::write_receive(seed.bytes(RingStep::kProgram));
      Conversation::write_aim(
          seed.bytes(RingStep::kMakeUp)
              .put(RingSeal{.content = RingSeal::Content::kRequest, .payload_size = 3000}, header));
      seed.put(std::uint16_t{1024}).bytes(0);
    }
  }
  return seeds;
}

}  // namespace

Target ring() { return {"ring", run_ring, ring_seeds}; }

}  // namespace softhca::fuzz
