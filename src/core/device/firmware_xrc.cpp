// The commands for XRC domains, and their shared receive queues and receive QPs.
#include "core/device/firmware.hpp"
#include "core/device/verb_checks.hpp"

namespace softhca::adapter {

Result<Handle> Firmware::run(ContextId context_id, const command::OpenXrcDomain& command) {
  if (!profile_.has_xrc) return unsupported("XRC with this firmware profile");
  SOFTHCA_TRY(xrc_domains_.check_room());
  auto domain = std::make_unique<XrcDomainObject>();
  domain->id = command.id;
  // Every opening of a domain picks the same shard, so its queue pairs find its queues there.
  domain->shard = command.id.inode % kShardCount;

  // The domain's other processes reach this one through its block of numbers.
  const auto number = take_qp_number(domain->shard);
  SOFTHCA_TRY(number);
  qp_numbers_.give_back(*number);
  return xrc_domains_.add(context_id, std::move(domain));
}

Result<> Firmware::run(ContextId context_id, const command::CloseXrcDomain& command) {
  return destroy(xrc_domains_, context_id, command.handle);
}

Result<> Firmware::add_to_xrc_domain(ContextId context_id, SrqObject& srq,
                                     const command::CreateSrq::Xrc& xrc) {
  const auto domain = xrc_domains_.find(context_id, xrc.domain);
  const auto cq = cqs_.find(context_id, xrc.cq);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(cq);
  const auto number = take_qp_number((*domain)->shard);
  SOFTHCA_TRY(number);

  srq.xrc_domain = Use{*domain};
  const ShardIndex index = gather_in_one_shard({*domain, *cq, &srq});
  srq.xrc_cq = Use{*cq};
  const LockedShard shard{platform_, index};
  srq.xrc.emplace(*shard,
                  transport::XrcQueue::Config{*number, (*domain)->id, &srq.queue, &(*cq)->queue});
  ++queue_pairs_in_shard_[index];
  return {};
}

void Firmware::remove_from_xrc_domain(SrqObject& srq) {
  if (!srq.xrc) return;
  const Qpn number = srq.xrc->number();
  const LockedShard shard{platform_, shard_of(number)};
  srq.xrc.reset();
  --queue_pairs_in_shard_[shard_of(number)];
  qp_numbers_.give_back(number);
}

Result<command::Created<QpObject>> Firmware::create_xrc_receiver(ContextId context_id,
                                                                 const command::CreateQp& command) {
  const auto domain = xrc_domains_.find(context_id, command.xrc_domain);
  const auto algorithm =
      grant_algorithm(command.algorithm, command.type, profile_.default_algorithm, profile_);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(algorithm);
  SOFTHCA_TRY(qps_.check_room());
  const ShardIndex index = (*domain)->shard;
  const auto number = take_qp_number(index);
  SOFTHCA_TRY(number);

  auto object = std::make_unique<QpObject>();
  object->xrc_domain = Use{*domain};
  object->idle_cq = std::make_unique<CqObject>(1, false, *command.listener);
  const transport::QueuePair::Config config{.number = *number,
                                            .type = IBV_QPT_XRC_RECV,
                                            .send_completions = &object->idle_cq->queue,
                                            .receive_completions = &object->idle_cq->queue,
                                            .congestion = &congestion_,
                                            .algorithm = *algorithm,
                                            .xrc_domain = (*domain)->id,
                                            .xrc_forwarder = command.xrc_forwarder};
  const LockedShard shard{platform_, index};
  object->qp.emplace(*shard, config, *command.listener);
  ++queue_pairs_in_shard_[index];
  return adopt(qps_, context_id, std::move(object));
}

}  // namespace softhca::adapter
