#include "core/cm/packet.hpp"

namespace softhca::cm {
namespace {

struct AnswerOfNobody {
  using Answer = std::optional<wire::CmBody>;

  Answer operator()(const wire::Req& req) const {
    return wire::Rej{.remote_id = req.local_id, .reason = wire::RejectReason::kInvalidServiceId};
  }
  Answer operator()(const wire::SidrReq& request) const {
    return wire::SidrRep{.remote_id = request.local_id,
                         .status = wire::SidrStatus::kNoSuchService,
                         .service_id = request.service_id};
  }
  Answer operator()(const wire::Dreq& dreq) const {
    return wire::Drep{.local_id = dreq.remote_id, .remote_id = dreq.local_id};
  }
  /// See Prober.
  Answer operator()(const wire::Mra& probe) const {
    if (probe.subject != wire::Subject::kOther || probe.remote_id == CommId::kNone) return {};
    return wire::Rej{.local_id = probe.remote_id,
                     .remote_id = probe.local_id,
                     .subject = wire::Subject::kOther,
                     .reason = wire::RejectReason::kInvalidCommId};
  }
  Answer operator()(const auto& /*other*/) const { return {}; }
};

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

bool is_anonymous_cancellation(const wire::CmBody& body) {
  const auto* rej = std::get_if<wire::Rej>(&body);
  return rej != nullptr && rej->reason == wire::RejectReason::kTimeout &&
         rej->remote_id == CommId::kNone;
}

std::optional<Packet> answer_of_nobody(const Packet& packet) {
  const auto answer = std::visit(AnswerOfNobody{}, packet.message.body);
  if (!answer) return std::nullopt;
  return Packet{packet.destination, packet.source, {packet.message.transaction, *answer}};
}

}  // namespace softhca::cm
