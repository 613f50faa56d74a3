#include "core/wire/mad.hpp"

#include <algorithm>

namespace softhca::wire {
namespace {

/// Base version 1, the CM's class, class version 2, method Send.
constexpr Octets<4> kMadPrefix{1, 0x07, 2, 0x03};
constexpr std::size_t kTransactionOffset = 8;
constexpr std::size_t kAttributeOffset = 16;
constexpr std::size_t kBodyOffset = 24;

/// A big-endian field that begins at bit `top` (7 is the most significant) of a byte of the body.
struct Field {
  int offset;
  int width;
  int top = 7;

  int size() const { return (7 - top + width + 7) / 8; }
  int shift() const { return size() * 8 - (7 - top) - width; }
  std::uint64_t mask() const { return ~std::uint64_t{0} >> (64 - width); }
};

/// The last field of the MAD's own header.
constexpr Field kAttributeModifier{-4, 32};

// Each layout below is run by a Reader to decode and by a Writer to encode.

class Reader {
 public:
  explicit Reader(Bytes mad) : body_{&mad[kBodyOffset]} {}

  template <typename T>
  void field(T& value, Field at) const {
    value = static_cast<T>(load(at));
  }
  /// The bits of `value` from `lowest` up, for a number that is scattered over several fields.
  void piece(std::uint32_t& value, int lowest, Field at) const { value |= load(at) << lowest; }
  void octets(MutableBytes value, int offset) const {
    std::copy_n(body_ + offset, value.size(), value.begin());
  }

 private:
  std::uint64_t load(Field at) const {
    std::uint64_t word = 0;
    for (int i = 0; i < at.size(); ++i) word = word << 8 | body_[at.offset + i];
    return word >> at.shift() & at.mask();
  }

  const std::uint8_t* body_;
};

class Writer {
 public:
  explicit Writer(Mad& mad) : body_{&mad[kBodyOffset]} {}

  template <typename T>
  void field(T value, Field at) const {
    if constexpr (requires { value.value(); }) {
      store(value.value(), at);
    } else {
      store(static_cast<std::uint64_t>(value), at);
    }
  }
  void piece(std::uint32_t value, int lowest, Field at) const { store(value >> lowest, at); }
  void octets(Bytes value, int offset) const { std::ranges::copy(value, body_ + offset); }

 private:
  void store(std::uint64_t value, Field at) const {
    std::uint64_t word = (value & at.mask()) << at.shift();
    for (int i = at.size() - 1; i >= 0; --i, word >>= 8) {
      body_[at.offset + i] |= static_cast<std::uint8_t>(word);
    }
  }

  std::uint8_t* body_;
};

void layout(auto io, Req& req) {
  io.field(req.ece.options, kAttributeModifier);
  io.field(req.local_id, {0, 32});
  io.field(req.ece.vendor, {5, 24});
  io.field(req.service_id, {8, 64});
  io.field(req.guid, {16, 64});
  io.field(req.qpn, {32, 24});
  io.field(req.responder_resources, {35, 8});
  io.field(req.initiator_depth, {39, 8});
  io.field(req.remote_response_timeout, {43, 5});
  io.field(req.transport, {43, 2, 2});
  io.field(req.flow_control, {43, 1, 0});
  io.field(req.starting_psn, {44, 24});
  io.field(req.local_response_timeout, {47, 5});
  io.field(req.retry_count, {47, 3, 2});
  io.field(req.pkey, {48, 16});
  io.field(req.mtu, {50, 4});
  io.field(req.rnr_retry_count, {50, 3, 2});
  io.field(req.max_cm_retries, {51, 4});
  io.field(req.srq, {51, 1, 3});
  io.field(req.extended_transport, {51, 3, 2});
  io.field(req.local_lid, {52, 16});
  io.field(req.remote_lid, {54, 16});
  io.octets(req.local_gid.bytes, 56);
  io.octets(req.remote_gid.bytes, 72);
  io.field(req.flow_label, {88, 20});
  io.field(req.packet_rate, {91, 6, 5});
  io.field(req.traffic_class, {92, 8});
  io.field(req.hop_limit, {93, 8});
  io.field(req.ack_timeout, {95, 5});
  io.octets(req.private_data, 140);
}

void layout_ids(auto io, auto& message) {
  io.field(message.local_id, {0, 32});
  io.field(message.remote_id, {4, 32});
}

void layout(auto io, Mra& mra) {
  layout_ids(io, mra);
  io.field(mra.subject, {8, 2});
  io.field(mra.service_timeout, {9, 5});
}

void layout(auto io, Rej& rej) {
  layout_ids(io, rej);
  io.field(rej.subject, {8, 2});
  io.field(rej.information_length, {9, 7});
  io.field(rej.reason, {10, 16});
  io.octets(rej.information, 12);
  io.octets(rej.private_data, 84);
}

void layout(auto io, Rep& rep) {
  io.field(rep.ece.options, kAttributeModifier);
  layout_ids(io, rep);
  io.field(rep.qpn, {12, 24});
  io.piece(rep.ece.vendor, 16, {15, 8});
  io.field(rep.xrc_qpn, {16, 24});
  io.piece(rep.ece.vendor, 8, {19, 8});
  io.field(rep.starting_psn, {20, 24});
  io.piece(rep.ece.vendor, 0, {23, 8});
  io.field(rep.responder_resources, {24, 8});
  io.field(rep.initiator_depth, {25, 8});
  io.field(rep.target_ack_delay, {26, 5});
  io.field(rep.flow_control, {26, 1, 0});
  io.field(rep.rnr_retry_count, {27, 3});
  io.field(rep.srq, {27, 1, 4});
  io.field(rep.guid, {28, 64});
  io.octets(rep.private_data, 36);
}

void layout(auto io, Rtu& rtu) { layout_ids(io, rtu); }

void layout(auto io, Dreq& dreq) {
  layout_ids(io, dreq);
  io.field(dreq.remote_qpn, {8, 24});
}

void layout(auto io, Drep& drep) { layout_ids(io, drep); }

void layout(auto io, SidrReq& request) {
  io.field(request.local_id, {0, 32});
  io.field(request.pkey, {4, 16});
  io.field(request.service_id, {8, 64});
  io.octets(request.private_data, 16);
}

void layout(auto io, SidrRep& reply) {
  io.field(reply.ece.options, kAttributeModifier);
  io.field(reply.remote_id, {0, 32});
  io.field(reply.status, {4, 8});
  io.field(reply.information_length, {5, 8});
  io.piece(reply.ece.vendor, 0, {6, 16});
  io.field(reply.qpn, {8, 24});
  io.piece(reply.ece.vendor, 16, {11, 8});
  io.field(reply.service_id, {12, 64});
  io.field(reply.qkey, {20, 32});
  io.octets(reply.information, 24);
  io.octets(reply.private_data, 96);
}

template <typename Body>
CmMessage decode_as(Bytes mad) {
  Body body;
  layout(Reader{mad}, body);
  return {.transaction = load_be64(&mad[kTransactionOffset]), .body = body};
}

}  // namespace

Mad encode_mad(const CmMessage& message) {
  Mad mad{};
  std::ranges::copy(kMadPrefix, mad.begin());
  store_be64(&mad[kTransactionOffset], message.transaction);
  std::visit(
      [&](auto body) {
        store_be16(&mad[kAttributeOffset], body.kAttribute);
        layout(Writer{mad}, body);
      },
      message.body);
  return mad;
}

std::optional<CmMessage> decode_mad(Bytes mad) {
  if (mad.size() != sizeof(Mad)) return std::nullopt;
  if (!std::ranges::equal(mad.first(kMadPrefix.size()), kMadPrefix)) return std::nullopt;

  switch (load_be16(&mad[kAttributeOffset])) {
    case Req::kAttribute: return decode_as<Req>(mad);
    case Mra::kAttribute: return decode_as<Mra>(mad);
    case Rej::kAttribute: return decode_as<Rej>(mad);
    case Rep::kAttribute: return decode_as<Rep>(mad);
    case Rtu::kAttribute: return decode_as<Rtu>(mad);
    case Dreq::kAttribute: return decode_as<Dreq>(mad);
    case Drep::kAttribute: return decode_as<Drep>(mad);
    case SidrReq::kAttribute: return decode_as<SidrReq>(mad);
    case SidrRep::kAttribute: return decode_as<SidrRep>(mad);
    default: return std::nullopt;
  }
}

std::string_view name_of(const CmBody& body) {
  static constexpr std::array<std::string_view, std::variant_size_v<CmBody>> kNames{
      "REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"};
  return kNames[body.index()];
}

CommId local_id_of(const CmBody& body) {
  return std::visit(
      [](const auto& message) {
        if constexpr (requires { message.local_id; }) return message.local_id;
        return CommId::kNone;
      },
      body);
}

CommId remote_id_of(const CmBody& body) {
  return std::visit(
      [](const auto& message) {
        if constexpr (requires { message.remote_id; }) return message.remote_id;
        return CommId::kNone;
      },
      body);
}

}  // namespace softhca::wire
