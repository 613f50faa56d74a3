#include "core/cm/fabric_tag.hpp"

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
