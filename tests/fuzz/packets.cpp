// RoCEv2 packets into live queue pairs: those of a real peer, lost, repeated, reordered and
// altered, and others that the input makes up.
#include "conversation.hpp"
#include "core/wire/icrc.hpp"
#include "fenced_memory.hpp"
#include "support/capture.hpp"

namespace softhca::fuzz {
namespace {

/// A lossy link that keeps what it is given, for the input to deal with.
class HoldingLink final : public transport::Link {
 public:
  struct Held {
    wire::Path path;
    Buffer bytes;
  };

  HoldingLink() : Link{{.window_bytes = 32 * 1024}} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override {
    constexpr std::size_t kCapacity = 24;
    static const FencedMemory kDraftArea;
    FUZZ_CHECK(payload_size <= mtu && mtu <= wire::kMaxMtu);
    if (held.size() >= kCapacity) return nullptr;
    path_ = path;
    draft_ = kDraftArea.bytes().last(header.opcode.header_size() + payload_size);
    return wire::write_headers(header, payload_size, draft_.data());
  }

  void commit() override {
    Buffer& bytes = held.emplace_back(Held{path_, {draft_.begin(), draft_.end()}}).bytes;
    bytes.resize(bytes.size() + wire::padding_for(bytes.size()));
    wire::Packet packet;
    FUZZ_CHECK(wire::parse(bytes, packet));
  }

  std::deque<Held> held;

 private:
  wire::Path path_;
  MutableBytes draft_;
};

enum class PacketStep : std::uint8_t {
  kProgram,
  kDeliver,
  kLose,
  kDeliverCopy,
  kDamage,
  kResize,
  kMark,
  kMakeUp,
  kCount,
};

bool parse_at_fence(Bytes bytes, transport::Arrival& arrival) {
  static const FencedMemory kArrivalArea;
  return wire::parse(kArrivalArea.hold(bytes), arrival);
}

void deliver_held(Conversation& conversation, const HoldingLink::Held& packet) {
  transport::Arrival arrival{.path = &packet.path};
  if (parse_at_fence(packet.bytes, arrival)) conversation.shard().deliver(arrival);
}

/// `datagram` ends with a checksum, which is tried as it is and then made right.
void deliver_made_up(Conversation& conversation, Buffer datagram, Input& input) {
  if (datagram.size() < wire::kBaseHeaderSize + wire::kIcrcSize) {
    FUZZ_CHECK(!wire::check_icrc({}, 0, datagram));
    return;
  }
  transport::Arrival arrival;
  if (!parse_at_fence(Bytes{datagram}.first(datagram.size() - wire::kIcrcSize), arrival)) return;
  const wire::Envelope envelope{conversation.aim(arrival.header, input)};
  (void)wire::check_icrc(envelope, 0, datagram);
  wire::write_icrc(envelope, datagram.size(), datagram);
  FUZZ_CHECK(wire::check_icrc(envelope, 0, datagram));
  arrival.path = &envelope.path;
  conversation.shard().deliver(arrival);
}

void tamper(PacketStep step, Conversation& conversation, HoldingLink& link, Input& input) {
  const std::size_t choice = input.byte();
  if (link.held.empty()) return;
  const auto packet = link.held.begin() + static_cast<int>(choice % link.held.size());
  switch (step) {
    case PacketStep::kLose: link.held.erase(packet); break;
    case PacketStep::kDeliverCopy: deliver_held(conversation, HoldingLink::Held{*packet}); break;
    case PacketStep::kDamage: input.damage(packet->bytes); break;
    case PacketStep::kResize:
      packet->bytes.resize(input.take<std::uint16_t>() % (2 * wire::kMaxMtu));
      break;
    default: packet->path.set_ecn(wire::Ecn::kMarked);
  }
}

void run_packets(Input& input) {
  const auto link = std::make_shared<HoldingLink>();
  Conversation conversation{input.take<Conversation::Setup>(), link};
  while (!input.empty()) {
    switch (const auto step = input.choose<PacketStep>()) {
      case PacketStep::kProgram: conversation.act(input); break;
      case PacketStep::kMakeUp: deliver_made_up(conversation, input.block(), input); break;
      case PacketStep::kDeliver:
        for (int count = 1 + input.byte() % 8; count > 0 && !link->held.empty(); --count) {
          const HoldingLink::Held packet = std::move(link->held.front());
          link->held.pop_front();
          deliver_held(conversation, packet);
        }
        break;
      default: tamper(step, conversation, *link, input);
    }
    conversation.settle();
  }
  conversation.finish();
}

Seed exchange_of(std::uint8_t service, ibv_wr_opcode opcode, bool loses_one) {
  Seed seed;
  seed.put(Conversation::Setup{.service = service, .mtu = 0});
  for (const std::uint16_t length : {100, 1500}) {
    Conversation::write_receive(seed.bytes(PacketStep::kProgram));
    Conversation::write_send(seed.bytes(PacketStep::kProgram), opcode, length);
  }
  for (int round = 0; round < 4; ++round) {
    if (loses_one && round < 2) seed.bytes(PacketStep::kLose, 1);
    seed.bytes(PacketStep::kDeliver, 7, PacketStep::kDeliver, 7);
    Conversation::write_wait(seed.bytes(PacketStep::kProgram));
  }
  return seed;
}

Seed replay_of(const std::string& capture, std::uint8_t service) {
  constexpr std::size_t kLongestSeed = 3000;
  Seed seed;
  seed.put(Conversation::Setup{.service = service});
  for (const testing::CapturedPacket& packet : testing::read_capture(capture)) {
    if (seed.content().size() > kLongestSeed) break;
    Conversation::write_receive(seed.bytes(PacketStep::kProgram));
    Conversation::write_aim(seed.bytes(PacketStep::kMakeUp).block(packet.datagram));
  }
  return seed;
}

Seeds packet_seeds() {
  Seeds seeds{replay_of("uc", 1), replay_of("ud", 2)};
  for (const char* capture :
       {"nak-access", "nak-rnr", "nak-sequence", "rc-atomic", "rc-read", "rc-send", "rc-write"}) {
    seeds.push_back(replay_of(capture, 0));
  }
  for (std::uint8_t service = 0; service < Conversation::kServiceCount; ++service) {
    for (const ibv_wr_opcode opcode : kSendOpcodes) {
      seeds.push_back(exchange_of(service, opcode, false));
      seeds.push_back(exchange_of(service, opcode, true));
    }
  }
  return seeds;
}

}  // namespace

Target packets() { return {"packets", run_packets, packet_seeds}; }

}  // namespace softhca::fuzz
