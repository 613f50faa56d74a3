#include "preload/hostile/hostile_adapter.hpp"

#include <thread>

#include "core/base/mix.hpp"
#include "os/clock.hpp"
#include "os/threads.hpp"
#include "runtime/observe/process_chooser.hpp"

namespace softhca::preload {
namespace {

/// Handles count up from 1, so each is its object's place in the order of creation.
template <typename Object>
ChoiceSubject subject_in(const Object& object, Hostility behaviour, std::string_view item = {},
                         std::uint64_t number = 0) {
  return {.source = hostility_name(behaviour),
          .item = item,
          .item_number = number,
          .object = kind_of(object),
          .object_number = object.issued_handle,
          .device = object.device->profile().device().name};
}

/// How long an arming waits for that completion to come in front of it, if it does.
std::optional<Duration> choose_arm_race(const Chooser& chooser, const CompletionQueue& cq,
                                        std::uint64_t completion, std::uint64_t attempt = 1) {
  ChoiceSubject awaited = subject_in(cq, Hostility::kArmRace, "completion", completion);
  awaited.attempt = attempt;
  return chooser.delay(awaited, 1. / 2, {250us, 5});
}

void scramble(ibv_wc& wc, std::uint64_t bits) {
  const auto noise = [&]<typename Field>(Field& field) {
    bits = mix(bits);
    std::memcpy(&field, &bits, sizeof field);
  };
  const bool has_failed = wc.status != IBV_WC_SUCCESS;
  const bool is_receive = (wc.opcode & IBV_WC_RECV) != 0;
  const bool has_length = is_receive || wc.opcode == IBV_WC_RDMA_READ ||
                          wc.opcode == IBV_WC_COMP_SWAP || wc.opcode == IBV_WC_FETCH_ADD;
  if (has_failed || !has_length) noise(wc.byte_len);
  if (has_failed || (wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) == 0) noise(wc.imm_data);
  if (has_failed || !is_receive) {
    noise(wc.src_qp);
    noise(wc.pkey_index);
    noise(wc.slid);
    noise(wc.sl);
    noise(wc.dlid_path_bits);
  }
  if (!has_failed) return;
  noise(wc.wc_flags);
  // A plausible opcode misleads a program that a wild one would merely stop.
  constexpr std::array kOpcodes{IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_RECV,
                                IBV_WC_RECV_RDMA_WITH_IMM};
  wc.opcode = kOpcodes[mix(bits) % kOpcodes.size()];
}

}  // namespace

HostileAdapter::HostileAdapter(const Settings& settings)
    : settings_{settings},
      chooser_{runtime::process_chooser(settings)},
      journal_entry_{runtime::journal_entry(settings)},
      has_distinct_keys_{runtime::has_distinct_keys(settings)},
      reads_late_{settings.is_hostile_in(Hostility::kLateRead)} {
  const int error =
      reads_late_ ? start_own_thread("softhca-hostile", [this] { release_when_due(); }) : 0;
  // With no thread to bound the delay, a request might never leave.
  if (error != 0) {
    reads_late_ = false;
    runtime::Log{settings}.notice("--hostile cannot start its thread, so late-read is off");
  }
}

std::uint32_t HostileAdapter::other_form_of(std::uint32_t key) const {
  return has_distinct_keys_ ? transport::other_form_of(Key{key}).value() : key;
}

void HostileAdapter::on_created(QueuePair& qp) {
  if (!settings_.is_hostile_in(Hostility::kOutOfOrder) || qp.object == nullptr) return;
  const std::scoped_lock lock{mutex_};
  BackwardPlacer& placer = placers_.try_emplace(qp.shard, chooser_).first->second;
  const std::scoped_lock shard{std::adopt_lock, runtime::DataPath::lock(*qp.shard)};
  placer.add_qp(qp.object->number(), subject_in(qp, Hostility::kOutOfOrder, "incoming write"));
  qp.shard->core().set_placer(placer);
}

// ---- Reading late ----

std::optional<Duration> HostileAdapter::on_send(QueuePair& qp) {
  const std::uint64_t number = ++qp.posting.sends;
  if (journal_entry_ != nullptr) ++journal_entry_->requests_posted;
  if (!reads_late_) return std::nullopt;
  const auto delay =
      chooser_.delay(subject_in(qp, Hostility::kLateRead, "request", number), 1, {50us, 7});
  // A request cannot leave before those in front of it.
  return delay || !qp.posting.is_held ? delay : Duration{};
}

void HostileAdapter::hold_sends(QueuePair& qp, Duration delay) {
  const std::scoped_lock lock{mutex_};
  if (held_.empty()) {
    release_time_ = now() + delay;
    has_polled_in_vain_ = false;
    has_held_.notify_one();
  }
  if (!qp.posting.is_held.exchange(true)) held_.push_back(&qp);
}

void HostileAdapter::release_sends() {
  if (!reads_late_) return;
  const std::scoped_lock lock{mutex_};
  release_locked();
}

/// After one empty poll a program often arms the queue. Whether the completion then comes before
/// the arming is arm-race's choice, which a release at once would leave to the scheduler.
void HostileAdapter::on_empty_poll() {
  if (!reads_late_) return;
  const std::scoped_lock lock{mutex_};
  if (std::exchange(has_polled_in_vain_, true)) release_locked();
}

void HostileAdapter::release_locked() {
  for (QueuePair* qp : held_) {
    qp->posting.is_held = false;
    if (!qp->is_live()) continue;
    runtime::DataPath::transmit_and_unlock(runtime::DataPath::lock(*qp->shard), *qp->object);
  }
  held_.clear();
}

void HostileAdapter::release_when_due() {
  std::unique_lock lock{mutex_};
  for (;;) {
    has_held_.wait(lock, [this] { return !held_.empty(); });
    const Duration left = release_time_ - now();
    if (left > Duration{}) {
      has_held_.wait_for(lock, left);
    } else {
      release_locked();
    }
  }
}

// ---- Receiving late ----

void HostileAdapter::before_receive(ibv_qp& qp) {
  const QueuePair& pair = behind(&qp);
  // No message can come to a QP that is not yet connected.
  if (std::atomic_ref{qp.state}.load() >= IBV_QPS_RTR) {
    delay_receive(subject_in(pair, Hostility::kLateReceive, "receive", pair.posting.receives + 1));
  }
}

void HostileAdapter::before_receive(ibv_srq& srq) {
  const SharedReceiveQueue& shared = behind(&srq);
  delay_receive(
      subject_in(shared, Hostility::kLateReceive, "receive", shared.posting.receives + 1));
}

/// This is what the scheduler can do to any thread, so no correct program can depend on its
/// absence.
void HostileAdapter::delay_receive(const ChoiceSubject& receive) {
  if (!settings_.is_hostile_in(Hostility::kLateReceive)) return;
  constexpr std::uint64_t kFirstReceives = 32;
  const auto delay = chooser_.delay(
      receive, receive.item_number <= kFirstReceives ? 1. / 4 : 1. / 128, {200us, 5});
  if (!delay) return;
  // These may be what makes the peer send.
  release_sends();
  const NoCancel guard;
  std::this_thread::sleep_for(*delay);
}

// ---- Completing at bad moments ----

void HostileAdapter::before_arming(CompletionQueue& cq) {
  if (!settings_.is_hostile_in(Hostility::kArmRace)) return;
  runtime::DataPath& path = cq.device->data_path();
  PollingHistory& history = cq.history;
  std::optional<Duration> delay;
  {
    const std::scoped_lock lock{std::adopt_lock, path.lock(*cq.object)};
    const auto race = std::exchange(history.arm_race, std::nullopt);
    if (!history.was_found_empty) return;
    const std::uint64_t next = history.taken + 1;
    if (race && race->completion == next) {
      delay = race->delay;
    } else if (cq.object->queue.empty() || history.past_racing < next) {
      history.past_racing = next;
      delay = choose_arm_race(chooser_, cq, next, ++history.armings_in_vain);
    }
  }
  if (!delay) return;

  release_sends();
  const Instant latest = now() + *delay;
  Instant deadline = latest;
  std::uint32_t seen = 0;
  // The next completion would raise an event, and so hide the loss of this one. So the arming also
  // waits for those that follow closely.
  const auto expects_more = [&] {
    const std::scoped_lock lock{std::adopt_lock, path.poll(*cq.object)};
    const std::uint32_t size = cq.object->queue.size();
    if (std::exchange(seen, size) != size) deadline = std::min(latest, now() + *delay / 4);
    return history.was_found_empty && now() < deadline;
  };
  const NoCancel guard;
  while (expects_more()) std::this_thread::sleep_for(50us);
}

/// Which completion raises an event is a matter of timing, so the choice is about one that was
/// polled, and acts on the next event.
void HostileAdapter::choose_late_wakeup(CompletionQueue& cq) {
  PollingHistory& history = cq.history;
  if (cq.completion_events_taken == 0 || !settings_.is_hostile_in(Hostility::kBursts)) return;
  constexpr std::uint64_t kFirstCompletions = 32;
  const auto delay = chooser_.delay(
      subject_in(cq, Hostility::kBursts, "the event after completion", history.taken),
      history.taken <= kFirstCompletions ? 1. / 8 : 1. / 256, {400us, 5});
  if (delay) history.lateness_of_event = std::max(history.lateness_of_event.load(), *delay);
}

void HostileAdapter::after_event(CompletionQueue& cq) {
  const Duration delay = cq.history.lateness_of_event.exchange({});
  if (delay == Duration{}) return;
  const NoCancel guard;
  std::this_thread::sleep_for(delay);
}

/// A hidden completion is one that the adapter has yet to write. So none is hidden in an armed
/// queue, where it would raise an event, nor any that an event has vouched for.
std::uint32_t HostileAdapter::visible_in(CompletionQueue& cq) {
  const transport::CompletionQueue& queue = cq.object->queue;
  PollingHistory& history = cq.history;
  if (!settings_.is_hostile_in(Hostility::kBursts) || queue.is_armed()) return queue.size();
  if (std::exchange(history.flushes_seen, flush_count_) != flush_count_) {
    history.vouch_for(queue.size());
  }
  const std::uint32_t in_front = in_front_of_arm_race(cq);
  if (in_front == 0) return 0;
  const bool hides_some = history.considered > history.taken + history.promised;
  if (!hides_some || now() >= history.hidden_until) choose_what_to_hide(cq);
  return std::min<std::uint64_t>(history.promised, in_front);
}

/// The race needs a poll to run dry just before the chosen completion. That must not depend on how
/// many happen to come together, or a replay would not make the same choice.
std::uint32_t HostileAdapter::in_front_of_arm_race(CompletionQueue& cq) {
  const std::uint32_t size = cq.object->queue.size();
  if (!settings_.is_hostile_in(Hostility::kArmRace) || cq.channel == nullptr) return size;
  PollingHistory& history = cq.history;
  auto& race = history.arm_race;
  if (race && (race->has_emptied_poll || race->completion <= history.taken)) race.reset();
  history.past_racing = std::max(history.past_racing, history.taken);
  while (!race && history.past_racing < history.taken + size) {
    const std::uint64_t completion = ++history.past_racing;
    if (const auto delay = choose_arm_race(chooser_, cq, completion)) {
      race = PollingHistory::ArmRace{completion, *delay};
    }
  }
  if (!race) return size;
  const std::uint64_t in_front = race->completion - 1 - history.taken;
  race->has_emptied_poll = in_front == 0;
  return std::min<std::uint64_t>(in_front, size);
}

/// Shows what was hidden. Of the newer completions, it hides the first chosen and all behind it.
void HostileAdapter::choose_what_to_hide(CompletionQueue& cq) {
  PollingHistory& history = cq.history;
  std::uint64_t last_shown = std::max(history.considered, history.taken + history.promised);
  history.considered = history.taken + cq.object->queue.size();
  std::optional<Duration> longest;
  for (std::uint64_t number = last_shown + 1; number <= history.considered; ++number) {
    longest =
        std::max(longest, chooser_.delay(subject_in(cq, Hostility::kBursts, "completion", number),
                                         1. / 2, {10us, 6}));
    if (!longest) last_shown = number;
  }
  history.promised = last_shown - history.taken;
  if (longest) history.hidden_until = now() + *longest;
}

void HostileAdapter::on_polled(CompletionQueue& cq, ibv_wc& wc) {
  PollingHistory& history = cq.history;
  const bool has_failed = wc.status != IBV_WC_SUCCESS;
  ++history.taken;
  history.armings_in_vain = 0;
  choose_late_wakeup(cq);
  if (journal_entry_ != nullptr) {
    ++journal_entry_->completions_polled;
    if (!has_failed && (wc.opcode & IBV_WC_RECV) != 0) ++journal_entry_->receives_polled;
  }
  if (!settings_.is_hostile_in(Hostility::kScramble)) return;

  if (has_failed) {
    const ChoiceSubject failure =
        subject_in(cq, Hostility::kScramble, "failed completion", ++history.failures);
    if (chooser_.happens(failure, 1)) scramble(wc, chooser_.bits(failure));
    return;
  }
  // One choice stands for all the others, which are too many to list.
  const ChoiceSubject all = subject_in(cq, Hostility::kScramble);
  if (!history.is_scrambled) history.is_scrambled = chooser_.happens(all, 1);
  if (*history.is_scrambled) scramble(wc, chooser_.bits(all) + history.taken);
}

}  // namespace softhca::preload
