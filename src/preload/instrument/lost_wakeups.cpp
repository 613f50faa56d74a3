#include "preload/instrument/lost_wakeups.hpp"

#include <set>
#include <vector>

#include "preload/check/sleepers.hpp"

namespace softhca::preload {

void LostWakeups::watch(CompletionQueue& cq) {
  const std::scoped_lock lock{mutex_};
  if (cq.channel != nullptr) notifying_cqs_[&cq] = {};
}

void LostWakeups::forget(CompletionQueue& cq) {
  const std::scoped_lock lock{mutex_};
  notifying_cqs_.erase(&cq);
}

void LostWakeups::forget_queues_of(const ibv_context* context) {
  const std::scoped_lock lock{mutex_};
  std::erase_if(notifying_cqs_, [&](const auto& cq) { return cq.first->context == context; });
}

void LostWakeups::look(check::Checker& checker, Instant now) {
  constexpr Duration kPatience = 3s;
  struct Candidate {
    CompletionQueue* cq;
    std::uint32_t entries;
    bool is_armed;
    const check::Stack* armed;
  };
  std::vector<Candidate> candidates;
  std::set<const ibv_comp_channel*> armed_channels;

  const std::scoped_lock lock{mutex_};
  for (auto& [cq, unpolled] : notifying_cqs_) {
    const std::scoped_lock shard{std::adopt_lock, cq->device->data_path().lock(*cq->object)};
    const transport::CompletionQueue& queue = cq->object->queue;
    const PollingHistory& history = cq->history;
    if (queue.is_armed()) armed_channels.insert(cq->channel);
    // A program that asks only for solicited events means to leave the others lying.
    const bool is_attended = queue.empty() || history.polls != unpolled.polls ||
                             (queue.is_armed() && history.wants_only_solicited) ||
                             behind(cq->channel).events.has_events();
    unpolled = {history.polls, is_attended ? kNever : std::min(unpolled.since, now)};
    if (!is_attended && now - unpolled.since >= kPatience) {
      candidates.push_back({cq, queue.size(), queue.is_armed(), history.armed});
    }
  }

  for (const Candidate& candidate : candidates) {
    const CompletionQueue& cq = *candidate.cq;
    // The program may be waiting for another queue, and mean to poll this one afterwards.
    if (!candidate.is_armed && armed_channels.contains(cq.channel)) continue;
    if (!check::may_be_awaited(cq.channel->fd)) continue;
    checker.record([&](check::Records& records) {
      records.findings.add(
          check::Check::kLostWakeup,
          {{"last armed", candidate.armed}, {"the CQ was created", cq.trace.created}},
          "the program sleeps on a completion channel, while CQ {:#x} has held {} "
          "completion{} for {} s that no event will announce: {}",
          cq.handle, candidate.entries, candidate.entries == 1 ? "" : "s", kPatience / 1s,
          candidate.is_armed ? "it was not drained after it was armed" : "it is not armed");
    });
  }
}

}  // namespace softhca::preload
