// The commands for completion queues, shared receive queues and queue pairs.
#include <algorithm>

#include "core/device/firmware.hpp"
#include "core/device/verb_checks.hpp"

namespace softhca::adapter {

// ---- Completion queues ----

Result<command::Created<CqObject>> Firmware::run(ContextId context_id,
                                                 const command::CreateCq& command) {
  SOFTHCA_TRY(cqs_.check_room());
  SOFTHCA_TRY(check_cq_capacity(command.capacity, profile_));
  if (command.wants_timestamps && !profile_.has_timestamps) {
    return unsupported("timestamps with this firmware profile");
  }
  const auto parent =
      command.parent_domain ? domains_.find(context_id, *command.parent_domain) : nullptr;
  SOFTHCA_TRY(parent);
  auto cq =
      std::make_unique<CqObject>(command.capacity, command.wants_timestamps, *command.listener);
  cq->parent_domain = Use{*parent};
  if (profile_.grants_exact_sizes) cq->queue.trim(command.capacity);
  if (command.ignores_overruns) cq->queue.ignore_overruns();
  return adopt(cqs_, context_id, std::move(cq));
}

Result<std::uint32_t> Firmware::run(ContextId context_id, const command::ResizeCq& command) {
  const auto cq = cqs_.find(context_id, command.handle);
  SOFTHCA_TRY(cq);
  SOFTHCA_TRY(check_cq_capacity(command.capacity, profile_));
  const LockedShard shard{platform_, (*cq)->shard};
  SOFTHCA_TRY((*cq)->queue.resize(command.capacity));
  if (profile_.grants_exact_sizes) (*cq)->queue.trim(command.capacity);
  return (*cq)->queue.capacity();
}

Result<> Firmware::run(ContextId context_id, const command::DestroyCq& command) {
  return destroy(cqs_, context_id, command.handle);
}

// ---- Shared receive queues ----

Result<command::Created<SrqObject>> Firmware::run(ContextId context_id,
                                                  const command::CreateSrq& command) {
  const auto domain = domains_.find(context_id, command.domain);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(srqs_.check_room());
  ibv_srq_attr sizes = command.sizes;
  if (sizes.max_wr == 0) return bad_value("max_wr", 0, "an SRQ needs at least one slot");
  SOFTHCA_TRY(check_limit("max_wr", sizes.max_wr, profile_.max_requests));
  SOFTHCA_TRY(check_limit("max_sge", sizes.max_sge, profile_.max_buffers));
  sizes.max_sge = std::max(sizes.max_sge, 1U);
  auto srq = std::make_unique<SrqObject>(*domain, sizes, *command.listener);
  if (command.xrc) SOFTHCA_TRY(add_to_xrc_domain(context_id, *srq, *command.xrc));
  return adopt(srqs_, context_id, std::move(srq));
}

Result<ibv_srq_attr> Firmware::run(ContextId context_id, const command::QuerySrq& command) {
  return srqs_.find(context_id, command.handle).map([&](SrqObject* srq) {
    const LockedShard shard{platform_, srq->shard};
    return srq->queue.attributes();
  });
}

Result<> Firmware::run(ContextId context_id, const command::ArmSrq& command) {
  return srqs_.find(context_id, command.handle).and_then([&](SrqObject* srq) {
    const LockedShard shard{platform_, srq->shard};
    return srq->queue.set_limit(command.limit);
  });
}

Result<> Firmware::run(ContextId context_id, const command::DestroySrq& command) {
  return srqs_.find_unused(context_id, command.handle).map([&](SrqObject* srq) {
    remove_from_xrc_domain(*srq);
    srqs_.erase(command.handle);
  });
}

// ---- Queue pairs ----

Result<command::Created<QpObject>> Firmware::run(ContextId context_id,
                                                 const command::CreateQp& command) {
  if (command.type == IBV_QPT_XRC_RECV) return create_xrc_receiver(context_id, command);
  if (command.type != IBV_QPT_RC && command.type != IBV_QPT_UC && command.type != IBV_QPT_UD &&
      (command.type != IBV_QPT_XRC_SEND || !profile_.has_xrc)) {
    return unsupported("that type of QP");
  }
  SOFTHCA_TRY(qps_.check_room());
  const auto capacities = grant_capacities(
      command.capacities, command.srq || command.type == IBV_QPT_XRC_SEND, profile_);
  const auto domain = domains_.find(context_id, command.domain);
  const auto send_cq = cqs_.find(context_id, command.send_cq);
  const auto receive_cq = cqs_.find(context_id, command.receive_cq);
  const auto srq = command.srq ? srqs_.find(context_id, *command.srq) : nullptr;
  const auto algorithm =
      grant_algorithm(command.algorithm, command.type, profile_.default_algorithm, profile_);
  SOFTHCA_TRY(algorithm);
  SOFTHCA_TRY(capacities);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(send_cq);
  SOFTHCA_TRY(receive_cq);
  SOFTHCA_TRY(srq);
  if (*srq != nullptr && (*srq)->xrc) {
    return bad_value("srq", command.srq.value_or(0), "only its domain's QPs can use an XRC SRQ");
  }

  const ShardIndex index = gather_in_one_shard({*receive_cq, *send_cq, *srq});
  const auto number = take_qp_number(index);
  SOFTHCA_TRY(number);

  auto object = std::make_unique<QpObject>();
  object->domain = Use{*domain};
  object->send_cq = Use{*send_cq};
  object->receive_cq = Use{*receive_cq};
  object->srq = Use{*srq};
  const transport::QueuePair::Config config{
      .number = *number,
      .type = command.type,
      .domain = (*domain)->id,
      .capacities = *capacities,
      .signals_all = command.signals_all,
      .send_completions = &(*send_cq)->queue,
      .receive_completions = &(*receive_cq)->queue,
      .shared_receives = *srq != nullptr ? &(*srq)->queue : nullptr,
      .congestion = &congestion_,
      .algorithm = *algorithm,
      .missing_opcodes = missing_opcodes(profile_)};
  const LockedShard shard{platform_, index};
  object->qp.emplace(*shard, config, *command.listener);
  ++queue_pairs_in_shard_[index];
  return adopt(qps_, context_id, std::move(object));
}

/// Chooses the shard for a new queue pair. Queues that are in use stay where they are, and the
/// others move to them; if none is in use, all go to the emptiest shard.
ShardIndex Firmware::gather_in_one_shard(std::initializer_list<SharedQueueObject*> queues) {
  const auto* anchor = std::ranges::find_if(
      queues, [](const SharedQueueObject* queue) { return queue != nullptr && queue->users != 0; });
  const ShardIndex chosen =
      anchor != queues.end()
          ? (*anchor)->shard.load()
          : std::ranges::min_element(queue_pairs_in_shard_) - queue_pairs_in_shard_.begin();

  for (SharedQueueObject* queue : queues) {
    if (queue == nullptr || queue->shard == chosen) continue;
    if (queue->users != 0) {
      platform_.join_shards(chosen, queue->shard);
    } else {
      const LockedShard left{platform_, queue->shard};
      queue->shard = chosen;
    }
  }
  return chosen;
}

Result<Qpn> Firmware::take_qp_number(ShardIndex shard) {
  if (const auto number = qp_numbers_.take(shard)) return *number;
  return platform_.claim_block().map([&](Block block) {
    qp_numbers_.add_block(block);
    return *qp_numbers_.take(shard);
  });
}

Result<> Firmware::run(ContextId context_id, const command::ModifyQp& command) {
  const auto object = qps_.find(context_id, command.handle);
  SOFTHCA_TRY(object);
  const auto change = prepare_change(command.attributes, command.mask, profile_, platform_);
  SOFTHCA_TRY(change);

  transport::QueuePair& qp = *(*object)->qp;
  const ShardIndex index = shard_of(qp.number());
  if ((command.mask & IBV_QP_STATE) != 0 && command.attributes.qp_state == IBV_QPS_RTR) {
    if (qp.type() == IBV_QPT_UD) platform_.expect_datagrams();
    constexpr int kPeer = IBV_QP_AV | IBV_QP_DEST_QPN;
    const ibv_qp_state state = [&] {
      const LockedShard shard{platform_, index};
      return qp.state();
    }();
    if ((command.mask & kPeer) == kPeer && state == IBV_QPS_INIT) {
      SOFTHCA_TRY(platform_.prepare_link(index, change->path, Qpn{command.attributes.dest_qp_num}));
    }
    platform_.clear_backlog();
  }
  const LockedShard shard{platform_, index};
  return qp.modify(*change);
}

Result<ibv_qp_attr> Firmware::run(ContextId context_id, const command::QueryQp& command) {
  return qps_.find(context_id, command.handle).map([&](QpObject* object) {
    const LockedShard shard{platform_, shard_of(object->qp->number())};
    return object->qp->query();
  });
}

Result<transport::CongestionStatus> Firmware::run(ContextId context_id,
                                                  const command::QueryQpCongestion& command) {
  return qps_.find(context_id, command.handle).map([&](QpObject* object) {
    const LockedShard shard{platform_, shard_of(object->qp->number())};
    return object->qp->congestion_status();
  });
}

Result<> Firmware::run(ContextId context_id, const command::DestroyQp& command) {
  const auto object = qps_.find_unused(context_id, command.handle);
  SOFTHCA_TRY(object);
  const Qpn number = (*object)->qp->number();
  const LockedShard shard{platform_, shard_of(number)};
  qps_.erase(command.handle);
  --queue_pairs_in_shard_[shard_of(number)];
  qp_numbers_.give_back(number);
  return {};
}

// ---- Multicast groups ----

Result<> Firmware::run(ContextId context_id, const command::AttachToGroup& command) {
  const auto found = qps_.find(context_id, command.qp);
  SOFTHCA_TRY(found);
  QpObject& object = **found;
  const Gid& group = command.group;
  if (object.qp->type() != IBV_QPT_UD) {
    return bad_value("the QP's type", object.qp->type(), "only UD QPs can join a group");
  }
  if (!group.is_multicast()) {
    return bad_value("the GID's first byte", group.bytes[0], "it is not a multicast address");
  }
  if (std::ranges::find(object.groups, group) != object.groups.end()) return {};

  const auto size = group_sizes_.find(group);
  if (size == group_sizes_.end() && group_sizes_.size() >= profile_.max_groups) {
    return refuse(ENOMEM, refusal::TooMany{"multicast group", profile_.max_groups});
  }
  if (size != group_sizes_.end() && size->second >= profile_.max_queue_pairs_per_group) {
    return refuse(ENOMEM, refusal::TooMany{"group member", profile_.max_queue_pairs_per_group});
  }
  SOFTHCA_TRY(platform_.join_group(group, object.qp->number()));

  ++group_sizes_[group];
  object.groups.push_back(group);
  ++object.users;
  LockedShard(platform_, shard_of(object.qp->number()))->attach(*object.qp, group);
  return {};
}

Result<> Firmware::run(ContextId context_id, const command::DetachFromGroup& command) {
  const auto object = qps_.find(context_id, command.qp);
  SOFTHCA_TRY(object);
  if (std::ranges::count((*object)->groups, command.group) == 0) {
    return bad_value("the QP", (*object)->qp->number().value(), "it is not in that group");
  }
  detach(**object, command.group);
  return {};
}

void Firmware::detach(QpObject& object, Gid group) {
  LockedShard(platform_, shard_of(object.qp->number()))->detach(*object.qp, group);
  platform_.leave_group(group, object.qp->number());
  std::erase(object.groups, group);
  --object.users;
  if (--group_sizes_[group] == 0) group_sizes_.erase(group);
}

}  // namespace softhca::adapter
