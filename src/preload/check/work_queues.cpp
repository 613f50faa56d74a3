#include "preload/check/work_queues.hpp"

#include <fmt/ranges.h>

#include "core/errors/causes.hpp"
#include "core/errors/names.hpp"
#include "preload/check/send_buffers.hpp"

namespace softhca::check {
namespace {

std::string title_of(const ibv_qp& qp) { return fmt::format("QP {:#x}", qp.qp_num); }

}  // namespace

// ---- The queues' lives ----

void WorkQueues::add(const ibv_qp& qp, bool signals_all) {
  const void* receive_queue = qp.srq != nullptr ? static_cast<const void*>(qp.srq) : &qp;
  pairs_.insert_or_assign(qp.qp_num, Pair{qp, receive_queue, signals_all});
  if (qp.srq != nullptr) return;
  receives_[&qp] = {
      .context = qp.context, .title = title_of(qp), .is_for_datagrams = qp.qp_type == IBV_QPT_UD};
}

void WorkQueues::add(const ibv_srq& srq) {
  receives_[&srq] = {
      .context = srq.context, .title = fmt::format("SRQ {:#x}", srq.handle), .is_shared = true};
}

/// With an SRQ we cannot tell which receives went with the QP, so we forget them all.
void WorkQueues::on_reset(const ibv_qp& qp) {
  const auto pair = pairs_.find(qp.qp_num);
  if (pair == pairs_.end()) return;
  abandon_sends(pair->second);
  pair->second.sends.clear();
  pair->second.send_buffers.clear();
  pair->second.has_failed = false;
  const auto receives = receives_.find(pair->second.receive_queue);
  if (receives != receives_.end()) clear(receives->second);
}

void WorkQueues::on_failed(std::uint32_t qp_number) {
  const auto pair = pairs_.find(qp_number);
  if (pair == pairs_.end() || pair->second.has_failed) return;
  pair->second.has_failed = true;
  abandon_sends(pair->second);
  const auto receives = receives_.find(pair->second.receive_queue);
  if (receives == receives_.end()) return;
  for (Receive& receive : receives->second.in_order) release_buffers(receive);
}

void WorkQueues::remove(const ibv_qp& qp) {
  // Another thread may have made a QP with the same number already.
  const auto pair = pairs_.find(qp.qp_num);
  if (pair != pairs_.end() && pair->second.qp.handle == qp.handle) {
    const auto& sends = pair->second.sends;
    const auto awaited = std::ranges::find_if(sends, &Send::is_signaled);
    if (awaited != sends.end() && !pair->second.has_failed) {
      findings_.add(Check::kInUseAtTeardown,
                    {{"destroyed", stacks_.here()}, {"posted", awaited->post}},
                    "{} was destroyed before the completion of {} with wr_id {:#x} was polled",
                    title_of(qp), opcode_name(awaited->opcode), awaited->wr_id);
    }
    on_reset(qp);
    settle(pair->second.overrun, title_of(qp));
    pairs_.erase(pair);
  }
  remove_receives(&qp);
}

void WorkQueues::remove_receives(const void* queue) {
  if (auto removed = receives_.extract(queue)) {
    clear(removed.mapped());
    settle(removed.mapped().overrun, removed.mapped().title);
  }
}

void WorkQueues::on_closed(const ibv_context* context) {
  for (auto& [queue, receives] : receives_) {
    if (receives.context == context) clear(receives);
  }
}

void WorkQueues::on_exit() {
  for (auto& [number, pair] : pairs_) {
    settle(pair.overrun, title_of(pair.qp));
    abandon_sends(pair);
  }
  for (auto& [queue, receives] : receives_) {
    settle(receives.overrun, receives.title);
    clear(receives);
  }
}

void WorkQueues::settle(Overrun& overrun, const std::string& title) {
  if (overrun.post == nullptr) return;
  findings_.add(
      Check::kQueueOverrun, {{"posted", std::exchange(overrun.post, nullptr)}},
      "a request was refused because all {} slots in the {} of {} were taken, and the program "
      "never posted there again",
      overrun.full.capacity, overrun.full.queue, title);
}

// ---- Sends ----

void WorkQueues::on_send(const ibv_qp& qp, const ibv_send_wr& wr, const Stack* post) {
  Pair& pair = pairs_.at(qp.qp_num);
  pair.overrun.post = nullptr;
  // A failed QP flushes what it is given, without a look at the buffers.
  const auto buffers = pair.has_failed ? std::span<const ibv_sge>{} : registered_buffers_of(wr);
  // A fence is how a program sends what an earlier read has yet to bring.
  const bool may_change = brings_data_back(wr.opcode) ||
                          ((wr.send_flags & IBV_SEND_FENCE) != 0 &&
                           std::ranges::any_of(pair.sends, brings_data_back, &Send::opcode));
  for (const ibv_sge& buffer : buffers) {
    const std::optional<Extent> extent = regions_.admit(buffer, post);
    pair.send_buffers.push_back({buffer, may_change ? std::nullopt : checksum_of(extent),
                                 extent ? regions_.begin_use(buffer) : nullptr});
  }
  ++pair.unanswered;
  pair.sends.push_back({.wr_id = wr.wr_id,
                        .opcode = wr.opcode,
                        .buffer_count = static_cast<std::uint32_t>(buffers.size()),
                        .is_signaled = pair.signals_all || (wr.send_flags & IBV_SEND_SIGNALED) != 0,
                        .rkey = rkey_of(wr),
                        .post = post});
  if (const auto rkey = pair.sends.back().rkey) regions_.admit_rkey(*rkey, post);
}

void WorkQueues::on_send_queue_full(const ibv_qp& qp, const refusal::QueueFull& full,
                                    const Stack* post) {
  Pair& pair = pairs_.at(qp.qp_num);
  if (pair.has_failed) return;
  if (pair.sends.empty() || pair.sends.size() < full.capacity ||
      std::ranges::any_of(pair.sends, &Send::is_signaled)) {
    pair.overrun = {full, post};
    return;
  }
  findings_.add(
      Check::kNeverSignaled, {{"posted", post}, {"the oldest was posted", pair.sends.front().post}},
      "the send queue of {} is full of {} unsignaled requests", title_of(qp), pair.sends.size());
}

/// `completion` is null for an unsignaled request, which a later one's completion vouches for.
void WorkQueues::retire_send(Pair& pair, const ibv_wc* completion, bool was_delivered) {
  const Send send = pair.sends.front();
  pair.sends.pop_front();
  if (completion != nullptr && !was_delivered) judge_failure(pair, send, *completion);

  for (std::uint32_t index = 0; index < send.buffer_count; ++index) {
    if (was_delivered) release_buffer(pair, send, pair.send_buffers.front());
    pair.send_buffers.pop_front();
  }
}

/// A message has come, and it may be the peer's answer, which proves as well as a completion that a
/// buffer has been read. Programs that send unsignaled rely on that. So does UCX for all datagrams,
/// which it signals only to free the queue's slots.
void WorkQueues::accept_answer(Pair& pair) {
  std::size_t left = std::exchange(pair.unanswered, 0);
  auto sent = pair.send_buffers.rbegin();
  for (auto send = pair.sends.rbegin(); left != 0 && send != pair.sends.rend(); ++send) {
    --left;
    for (std::uint32_t index = 0; index < send->buffer_count; ++index) {
      auto& buffer = *sent++;
      if (!send->is_signaled || pair.qp.qp_type == IBV_QPT_UD) {
        release_buffer(pair, *send, buffer);
      } else if (buffer.checksum && awaits_answer_in(pair, buffer.buffer)) {
        buffer.checksum.reset();
      }
    }
  }
}

/// Whether one of the QP's own receives covers some of the buffer. The adapter may then write the
/// peer's answer over the request that it answers, which does no harm. perftest works that way.
bool WorkQueues::awaits_answer_in(const Pair& pair, const ibv_sge& buffer) const {
  const std::optional<Extent> extent = regions_.locate(buffer);
  const auto receives = receives_.find(pair.receive_queue);
  if (!extent || receives == receives_.end()) return false;
  for (auto claim =
           std::make_reverse_iterator(claims_.lower_bound(extent->memory + extent->length));
       claim != claims_.rend() && claim->second.end > extent->memory; ++claim) {
    if (claim->second.queue == &receives->second) return true;
  }
  return false;
}

void WorkQueues::abandon_sends(Pair& pair) {
  auto sent = pair.send_buffers.begin();
  for (const Send& send : pair.sends) {
    for (std::uint32_t index = 0; index < send.buffer_count; ++index) {
      regions_.end_use((sent++)->region, send.post, false);
    }
  }
}

/// The program has learnt that the adapter is done with the buffer.
void WorkQueues::release_buffer(const Pair& pair, const Send& send, SendBuffer& sent) {
  regions_.end_use(sent.region, send.post, true);
  const auto posted = std::exchange(sent.checksum, std::nullopt);
  if (!posted || pair.has_failed) return;
  const auto checksum = checksum_of(regions_.locate(sent.buffer));
  if (!checksum || checksum == posted || awaits_answer_in(pair, sent.buffer)) return;
  findings_.add(
      Check::kSendBufferChanged, {{"posted", send.post}, {"polled", stacks_.here()}},
      "the {} bytes at {:#x} of {}{} with wr_id {:#x} on {} changed before {} completion was "
      "polled",
      sent.buffer.length, sent.buffer.addr, send.is_signaled ? "" : "the unsignaled ",
      opcode_name(send.opcode), send.wr_id, title_of(pair.qp),
      send.is_signaled ? "its" : "a later");
}

void WorkQueues::judge_failure(const Pair& pair, const Send& send, const ibv_wc& wc) {
  const bool is_stale = wc.vendor_err == cause::DeregisteredKey::kNumber;
  if (!is_stale && wc.vendor_err != cause::UnknownKey::kNumber) return;

  const auto blame = [&](const std::string& key) {
    findings_.add(is_stale ? Check::kStaleKey : Check::kUnknownKey, {{"posted", send.post}},
                  "{} with wr_id {:#x} on {} has {}, which {}", opcode_name(send.opcode),
                  send.wr_id, title_of(pair.qp), key,
                  is_stale ? "has been deregistered" : "no region there has");
  };
  if (wc.status == IBV_WC_REM_ACCESS_ERR && send.rkey) {
    if (!regions_.knows_as_lkey(*send.rkey))
      blame(fmt::format("the peer's rkey {:#x}", *send.rkey));
  } else if (wc.status == IBV_WC_LOC_PROT_ERR) {
    for (std::uint32_t index = 0; index < send.buffer_count; ++index) {
      const ibv_sge& buffer = pair.send_buffers[index].buffer;
      if (buffer.length != 0 && !regions_.judge_lkey(buffer.lkey, send.post)) {
        blame(fmt::format("the lkey {:#x}", buffer.lkey));
      }
    }
  }
}

// ---- Receives ----

void WorkQueues::on_receive(const void* queue, const ibv_recv_wr& wr, const Stack* post) {
  constexpr std::size_t kRoutingHeaderSize = sizeof(ibv_grh);
  const auto found = receives_.find(queue);
  if (found == receives_.end()) return;
  Receives& receives = found->second;
  receives.overrun.post = nullptr;

  const std::span<const ibv_sge> buffers{wr.sg_list, static_cast<std::size_t>(wr.num_sge)};
  Receive receive{post, buffers.empty() ? 0 : buffers.front().lkey};
  // Programs that do not want datagrams' routing headers let them all land in one place.
  const bool starts_with_header =
      receives.is_for_datagrams ||
      (receives.is_shared && buffers.size() > 1 && buffers.front().length == kRoutingHeaderSize);
  std::size_t unwanted = starts_with_header ? kRoutingHeaderSize : 0;
  for (const ibv_sge& buffer : buffers) {
    const std::size_t skipped = std::min<std::size_t>(unwanted, buffer.length);
    unwanted -= skipped;
    const std::optional<Extent> extent = regions_.admit(buffer, post);
    if (extent) receive.regions.push_back(regions_.begin_use(buffer));
    if (!extent || skipped == extent->length) continue;
    claim({extent->memory + skipped, extent->length - skipped}, wr.wr_id, receives, receive);
  }

  if (receives.is_shared) {
    receives.by_id.emplace(wr.wr_id, std::move(receive));
  } else {
    receives.in_order.push_back(std::move(receive));
  }
}

void WorkQueues::claim(Extent extent, std::uint64_t wr_id, const Receives& queue,
                       Receive& receive) {
  const std::uintptr_t end = extent.memory + extent.length;
  const auto next = claims_.lower_bound(end);
  if (next == claims_.begin() || std::prev(next)->second.end <= extent.memory) {
    receive.claims.push_back(
        claims_.emplace_hint(next, extent.memory, Claim{end, wr_id, receive.post, &queue}));
    return;
  }
  if (std::ranges::count(receive.claims, std::prev(next)) != 0) return;
  const Claim& earlier = std::prev(next)->second;
  findings_.add(Check::kReceiveBufferShared,
                {{"posted", receive.post}, {"the earlier was posted", earlier.post}},
                "the {} bytes at {:#x} of the receive with wr_id {:#x} on {} overlap those "
                "of an earlier one, with wr_id {:#x}, whose completion has not been polled",
                extent.length, extent.memory, wr_id, queue.title, earlier.wr_id);
}

void WorkQueues::release_buffers(Receive& receive, bool has_completed) {
  for (RegionUse& use : receive.regions) regions_.end_use(use, receive.post, has_completed);
  for (const Claims::iterator held : receive.claims) claims_.erase(held);
  receive.claims.clear();
}

void WorkQueues::clear(Receives& receives) {
  for (Receive& receive : receives.in_order) release_buffers(receive);
  for (auto& [wr_id, receive] : receives.by_id) release_buffers(receive);
  receives.in_order.clear();
  receives.by_id.clear();
}

void WorkQueues::on_receive_queue_full(const void* queue, const refusal::QueueFull& full,
                                       const Stack* post) {
  if (const auto found = receives_.find(queue); found != receives_.end()) {
    found->second.overrun = {full, post};
  }
}

void WorkQueues::retire_receive(Receives& receives, const ibv_wc& wc) {
  const auto retire = [&](Receive& receive) {
    // A key that has failed is a finding of its own.
    if (wc.status == IBV_WC_LOC_PROT_ERR) receive.regions.clear();
    release_buffers(receive, wc.status == IBV_WC_SUCCESS);
    if (wc.status != IBV_WC_LOC_PROT_ERR) return;
    if (regions_.judge_lkey(receive.first_lkey, receive.post)) return;
    if (wc.vendor_err != cause::UnknownKey::kNumber) return;
    findings_.add(Check::kUnknownKey, {{"posted", receive.post}},
                  "the receive with wr_id {:#x} on {} has an lkey that no region has", wc.wr_id,
                  receives.title);
  };
  if (!receives.in_order.empty()) {
    retire(receives.in_order.front());
    receives.in_order.pop_front();
  }
  // Any of those with this wr_id may be the one.
  const auto [first, last] = receives.by_id.equal_range(wc.wr_id);
  for (auto entry = first; entry != last; ++entry) retire(entry->second);
  receives.by_id.erase(first, last);
}

// ---- Completions ----

void WorkQueues::on_polled(const ibv_wc& wc, std::uint32_t requests) {
  const auto found = pairs_.find(wc.qp_num);
  if (found == pairs_.end()) return;
  Pair& pair = found->second;
  if ((wc.opcode & IBV_WC_RECV) != 0) {
    // This comes first, since it needs to know where the message may have landed.
    if (wc.status == IBV_WC_SUCCESS) accept_answer(pair);
    const auto receives = receives_.find(pair.receive_queue);
    if (receives != receives_.end()) retire_receive(receives->second, wc);
  } else {
    for (; requests != 0 && !pair.sends.empty(); --requests) {
      retire_send(pair, requests == 1 ? &wc : nullptr, wc.status == IBV_WC_SUCCESS);
    }
  }
  // The other types go on receiving after a failed send.
  if (wc.status != IBV_WC_SUCCESS && pair.qp.qp_type == IBV_QPT_RC) on_failed(wc.qp_num);
}

void WorkQueues::on_overrun(const ibv_cq& cq, const Stack* created) {
  constexpr std::size_t kMostNamed = 8;
  std::vector<std::string> feeders;
  const Stack* latest_send = nullptr;
  const Stack* latest_receive = nullptr;
  for (const auto& [number, pair] : pairs_) {
    if (pair.qp.send_cq != &cq && pair.qp.recv_cq != &cq) continue;
    feeders.push_back(title_of(pair.qp));
    if (pair.qp.send_cq == &cq && !pair.sends.empty()) latest_send = pair.sends.back().post;
    const auto receives = receives_.find(pair.receive_queue);
    if (pair.qp.recv_cq == &cq && receives != receives_.end() &&
        !receives->second.in_order.empty()) {
      latest_receive = receives->second.in_order.back().post;
    }
  }
  if (const std::size_t count = feeders.size(); count > kMostNamed) {
    feeders.resize(kMostNamed);
    feeders.push_back(fmt::format("and {} more", count - kMostNamed));
  }
  findings_.add(Check::kCqOverrun,
                {{"a send was posted", latest_send},
                 {"a receive was posted", latest_receive},
                 {"the CQ was created", created}},
                "a completion found all {} entries of CQ {:#x} taken{}{}", cq.cqe, cq.handle,
                feeders.empty() ? "" : "; it is fed by ", fmt::join(feeders, ", "));
}

}  // namespace softhca::check
