#include "core/cm/packet.hpp"

#include <algorithm>

namespace softhca::cm {
namespace {

constexpr std::uint32_t kFabricMark = 0xf5;
/// The additional information of the refusal, which other peers ignore.
constexpr std::array<std::uint8_t, 6> kOtherFabric{'F', 'A', 'B', 'R', 'I', 'C'};

std::uint32_t marked(FabricTag fabric) {
  return kFabricMark << kFabricTagBits | static_cast<std::uint32_t>(fabric);
}

void blame_fabric(auto& answer) {
  std::ranges::copy(kOtherFabric, answer.information.begin());
  answer.information_length = kOtherFabric.size();
}

bool blames_fabric(const auto& answer) {
  return answer.information_length == kOtherFabric.size() &&
         std::equal(kOtherFabric.begin(), kOtherFabric.end(), answer.information.begin());
}

}  // namespace

std::optional<wire::CmService> service_of(const wire::CmBody& body) {
  if (const auto* req = std::get_if<wire::Req>(&body)) {
    return wire::CmService::from_id(req->service_id);
  }
  if (const auto* request = std::get_if<wire::SidrReq>(&body)) {
    return wire::CmService::from_id(request->service_id);
  }
  return std::nullopt;
}

bool is_probe(const wire::CmBody& body) {
  const auto* mra = std::get_if<wire::Mra>(&body);
  return mra != nullptr && mra->subject == wire::Subject::kOther;
}

bool is_anonymous_cancellation(const wire::CmBody& body) {
  const auto* rej = std::get_if<wire::Rej>(&body);
  return rej != nullptr && rej->reason == wire::RejectReason::kTimeout &&
         rej->remote_id == CommId::kNone;
}

std::optional<Packet> answer_of_nobody(const Packet& packet) {
  const wire::CmBody& body = packet.message.body;
  const CommId ours = wire::remote_id_of(body);
  const CommId theirs = wire::local_id_of(body);
  if (std::holds_alternative<wire::Req>(body)) {
    return packet.answer(
        wire::Rej{ours, theirs, wire::Subject::kRequest, wire::RejectReason::kInvalidServiceId});
  }
  if (const auto* request = std::get_if<wire::SidrReq>(&body)) {
    return packet.answer(wire::SidrRep{.remote_id = theirs,
                                       .status = wire::SidrStatus::kNoSuchService,
                                       .service_id = request->service_id});
  }
  if (std::holds_alternative<wire::Dreq>(body)) return packet.answer(wire::Drep{ours, theirs});
  if (!is_probe(body) || ours == CommId::kNone) return std::nullopt;
  return packet.answer(
      wire::Rej{ours, theirs, wire::Subject::kOther, wire::RejectReason::kInvalidCommId});
}

std::uint64_t transaction_of_request(CommId id, FabricTag fabric) {
  return std::uint64_t{marked(fabric)} << 32 | static_cast<std::uint32_t>(id);
}

std::optional<Packet> refusal_of_other_fabric(const Packet& request, FabricTag ours) {
  const auto theirs = static_cast<std::uint32_t>(request.message.transaction >> 32);
  if (theirs >> kFabricTagBits != kFabricMark || theirs == marked(ours)) return std::nullopt;
  std::optional<Packet> answer = answer_of_nobody(request);
  if (!answer) return std::nullopt;
  if (auto* rej = std::get_if<wire::Rej>(&answer->message.body)) blame_fabric(*rej);
  if (auto* reply = std::get_if<wire::SidrRep>(&answer->message.body)) blame_fabric(*reply);
  return answer;
}

bool is_from_other_fabric(const wire::Rej& rej) { return blames_fabric(rej); }
bool is_from_other_fabric(const wire::SidrRep& reply) { return blames_fabric(reply); }

}  // namespace softhca::cm
