// Both ends of a ring, while the input writes what it likes into the shared memory.
#include "conversation.hpp"
#include "core/ring/ring_link.hpp"
#include "core/ring/ring_reader.hpp"
#include "os/clock.hpp"
#include "runtime/links/ring/ring_file.hpp"

namespace softhca::fuzz {
namespace {

using transport::Ring;
using transport::RingSlot;

enum class RingStep : std::uint8_t {
  kProgram,
  kRead,
  kDamageBytes,
  kRelabel,
  kMakeUp,
  kMoveConsumed,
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
  bool is_stopped() const override { return false; }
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
  RingScene(const Conversation::Setup& setup, std::shared_ptr<Ring> readers_view)
      : ring_{*readers_view},
        bounds_{ring_},
        reader_{transport::PeerId{}, std::move(readers_view)},
        conversation_{setup, writer_} {
    std::memset(static_cast<void*>(&ring_), 0, offsetof(Ring, data));
    conversation_.shard().set_inspector(bounds_);
  }
  ~RingScene() { conversation_.finish(); }

  void step(Input& input) {
    switch (input.choose<RingStep>()) {
      case RingStep::kProgram: conversation_.act(input); break;
      case RingStep::kRead: read(); break;
      case RingStep::kDamageBytes: input.damage(unread_slot(input).bytes); break;
      case RingStep::kRelabel: relabel(unread_slot(input), input); break;
      case RingStep::kMakeUp: make_up(input); break;
      default: ring_.consumed = input.take<Ring::Position>();
    }
    conversation_.settle();
    writer_->publish();
  }

 private:
  RingSlot& unread_slot(Input& input) { return ring_.slot_at(read_ + input.byte() % 8); }
  static void relabel(RingSlot& slot, Input& input) { slot.label = input.take<RingSlot::Label>(); }

  void read() {
    if (!reader_.has_packets()) return;
    reader_.read_into(conversation_.shard());
    read_ = ring_.consumed.load().slot;
  }

  /// Takes the place of the next two slots: one for a path, and one for a packet.
  void make_up(Input& input) {
    RingSlot& slot = ring_.slot_at(read_ + 1);
    relabel(slot, input);
    slot.bytes = input.take<decltype(slot.bytes)>();
    wire::Packet packet;
    const bool is_packet = wire::parse(slot.bytes, packet);
    store_unaligned(ring_.slot_at(read_).bytes.data(), conversation_.aim(packet.header, input));
    if (is_packet) wire::write_headers(packet.header, 0, slot.bytes.data());
    ring_.slot_at(read_).label = RingSlot::Label{};
    ring_.slot_at(read_).stamp = read_ + 1;
    slot.stamp = read_ + 2;
    read();
  }

  Ring& ring_;
  std::uint32_t read_ = 0;
  PayloadBounds bounds_;
  IntrusiveList<transport::RingLink> unpublished_;
  std::shared_ptr<transport::RingLink> writer_ = std::make_shared<transport::RingLink>(
      std::make_unique<LivePeer>(), map_shared_ring(), kSteadyClock, unpublished_);
  transport::RingReader reader_;
  Conversation conversation_;
};

void run_ring(Input& input) {
  RingScene scene{input.take<Conversation::Setup>(), map_shared_ring()};
  while (!input.empty()) scene.step(input);
}

Seeds ring_seeds() {
  Seeds seeds;
  for (std::uint8_t service = 0; service < Conversation::kServiceCount; ++service) {
    for (const ibv_wr_opcode opcode : kSendOpcodes) {
      Seed& seed = seeds.emplace_back().put(Conversation::Setup{.service = service});
      for (const std::uint16_t length : {8, 900, 60'000}) {
        Conversation::write_receive(seed.bytes(RingStep::kProgram));
        Conversation::write_send(seed.bytes(RingStep::kProgram), opcode, length);
        seed.bytes(RingStep::kRead, RingStep::kRead);
      }

      constexpr std::array kServices{wire::Service::kRc, wire::Service::kUc, wire::Service::kUd,
                                     wire::Service::kXrc};
      decltype(RingSlot::bytes) bytes{};
      wire::write_headers({.opcode = {kServices[service], transport::kVerbs[opcode].only},
                           .remote_address = 3000,
                           .length = 3000},
                          0, bytes.data());
      Conversation::write_receive(seed.bytes(RingStep::kProgram));
      Conversation::write_aim(
          seed.bytes(RingStep::kMakeUp).put(RingSlot::Label{3000, 1024}, bytes));
    }
  }
  return seeds;
}

}  // namespace

Target ring() { return {"ring", run_ring, ring_seeds}; }

}  // namespace softhca::fuzz
