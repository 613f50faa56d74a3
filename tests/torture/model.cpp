#include "torture/model.hpp"

#include <algorithm>

#include "core/errors/names.hpp"
#include "torture/report.hpp"

namespace softhca::torture {
namespace {

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  if (opcode == kWrFlush) return kWcFlush;
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    case IBV_WR_ATOMIC_WRITE: return IBV_WC_ATOMIC_WRITE;
    case IBV_WR_LOCAL_INV: return IBV_WC_LOCAL_INV;
    case IBV_WR_BIND_MW: return IBV_WC_BIND_MW;
    default: return IBV_WC_SEND;
  }
}

bool is_revoked(const std::shared_ptr<Buffer>& buffer) { return buffer && buffer->is_revoked(); }

bool holds_possible_value(const Word& word) {
  const auto value = load_unaligned<std::uint64_t>(word.memory->contents().data());
  return std::ranges::count(word.values, value) != 0;
}

}  // namespace

bool Request::is_send() const { return completion_opcode(opcode) == IBV_WC_SEND; }
bool Request::is_write() const { return completion_opcode(opcode) == IBV_WC_RDMA_WRITE; }
bool Request::has_immediate() const {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

std::string QpModel::name(const Request& request) const {
  return fmt::format("request {} ({} of {} bytes from {} QP {:#x})", request.id,
                     opcode_name(request.opcode), request.data.size(),
                     name_of(request.sender->type_), request.sender->number_);
}

std::size_t QpModel::messages_awaited() const {
  return std::ranges::count(incoming_, false, &Message::has_arrived);
}

// ---- What the program does ----

void QpModel::set_retries(std::uint8_t retry_count, std::uint8_t rnr_retry) {
  retry_count_ = retry_count;
  rnr_retry_ = rnr_retry;
}

void QpModel::post(const RequestPtr& request) {
  request->sender = this;
  request->earlier_mishaps = witness_.mishaps();
  outstanding_.push_back(request);
  TORTURE_TRACE("posts {}{}, due to end in {}", name(*request),
                request->is_signaled ? "" : ", unsignaled", name_of(request->mistake));
}

void QpModel::await(const RequestPtr& request, Inbox& inbox) {
  incoming_.push_back({request, &inbox});
}

void QpModel::expect_failure(std::optional<ibv_wc_status> status) {
  if (status) {
    injected_.insert(*status);
  } else {
    is_made_to_fail_ = has_reason_to_be_down_ = true;
  }
}

void QpModel::lose_sight() {
  expect_failure();
  is_out_of_sight_ = true;
}

// ---- Sending ----

void QpModel::on_send_completion(const ibv_wc& completion) {
  const auto has_id = [&](const RequestPtr& request) { return request->id == completion.wr_id; };
  TORTURE_EXPECT(std::ranges::any_of(outstanding_, has_id),
                 "QP {:#x} completed request {} twice, or out of order", number_, completion.wr_id);
  for (; !has_id(outstanding_.front()); outstanding_.pop_front()) {
    TORTURE_EXPECT(!outstanding_.front()->is_signaled, "{} was passed over",
                   name(*outstanding_.front()));
    succeed(outstanding_.front());
  }
  const RequestPtr request = std::move(outstanding_.front());
  outstanding_.pop_front();

  if (completion.status != IBV_WC_SUCCESS) {
    const bool has_lost_result = completion.status == IBV_WC_LOC_PROT_ERR &&
                                 !injected_.contains(completion.status) &&
                                 request->word != nullptr && request->opcode != IBV_WR_ATOMIC_WRITE;
    if (has_lost_result) expect_has_run(*request);
    TORTURE_EXPECT(excuses(*request, completion.status), "{} had no reason to end in {} ({:#x})",
                   name(*request), name_of(completion.status), completion.vendor_err);
    ++tally()[name_of(completion.status)];
    has_failed_send_ = true;
    has_reason_to_be_down_ |= is_reliable() && completion.status != IBV_WC_WR_FLUSH_ERR;
    return give_up(request);
  }
  TORTURE_EXPECT(request->is_signaled, "{} completed though unsignaled", name(*request));
  TORTURE_EXPECT(
      completion.opcode == completion_opcode(request->opcode) &&
          (request->opcode != IBV_WR_RDMA_READ || completion.byte_len == request->data.size()),
      "the completion of {} has a wrong opcode or length", name(*request));
  succeed(request);
}

void QpModel::succeed(const RequestPtr& request) {
  TORTURE_EXPECT(!has_failed_send_, "{} succeeded after an error", name(*request));
  TORTURE_EXPECT(is_reliable() ? request->mistake == IBV_WC_SUCCESS : !request->has_local_mistake(),
                 "{} succeeded, and should have ended in {}", name(*request),
                 name_of(request->mistake));
  ++tally()[opcode_name(request->opcode)];
  ++tally()[name_of(type_)];
  request->has_succeeded = true;

  // A source must be unchanged, and a destination filled.
  TORTURE_EXPECT(!request->local || request->local->holds(request->data),
                 "{} left wrong bytes in its own buffer", name(*request));
  request->local.reset();
  if (!is_reliable()) return leftovers_.push_back(request);
  TORTURE_EXPECT(!request->remote || request->remote->holds(request->data),
                 "{} left wrong bytes at its peer", name(*request));
  if (request->word != nullptr) expect_has_run(*request);
  if (request->on_success) request->on_success();
}

void QpModel::expect_has_run(const Request& atomic) const {
  atomic.word->values.pop_front();
  TORTURE_EXPECT(holds_possible_value(*atomic.word), "{} left a wrong value", name(atomic));
}

void QpModel::give_up(const RequestPtr& request) {
  TORTURE_EXPECT(!request->local || request->local->holds_part_of(request->data),
                 "{} failed, and left wrong bytes in its own buffer", name(*request));
  request->local.reset();
  leftovers_.push_back(request);
}

bool QpModel::excuses(const Request& request, ibv_wc_status status) {
  if (status == IBV_WC_WR_FLUSH_ERR) {
    // The reason may be in a completion that has not been polled yet, so it is looked for later.
    has_flushed_ |= !has_failed_send_;
    return true;
  }
  if (has_failed_send_) return false;
  if (injected_.erase(status) != 0) return true;
  if (status == IBV_WC_LOC_PROT_ERR && is_revoked(request.local)) return true;
  if (status == request.mistake && request.has_local_mistake()) return true;
  if (!is_reliable()) return false;

  const bool is_peer_down = peer_->witness_.is_down();
  if (status == request.mistake) return is_peer_down;
  switch (status) {
    case IBV_WC_REM_ACCESS_ERR: return is_peer_down && is_revoked(request.remote);
    case IBV_WC_REM_OP_ERR:
      return is_peer_down && request.is_send() && request.inbox->has_had_bad_key;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return !waits_for_receives_for_ever() && request.takes_receive() &&
             !(request.inbox->is_prompt && witness_.is_network_faithful());
    case IBV_WC_RETRY_EXC_ERR: return excuses_silence(request);
    default: return false;
  }
}

bool QpModel::excuses_silence(const Request& request) const {
  // Each attempt needs a mishap of its own. That of a first attempt need not be recent, since the
  // timer starts afresh while a slow peer works through the packets ahead of the lost one.
  const bool was_last_harmed = silence_.was_last_attempt_harmed || retry_count_ == 0;
  if (was_last_harmed && silence_.mishaps - request.earlier_mishaps > retry_count_) return true;
  const bool is_faithful = witness_.is_network_faithful();
  // A read that has been answered once is not refused when it comes again, but ignored.
  if (is_revoked(request.remote) && !is_faithful) return true;
  // A QP that stops still acknowledges what it has received, if there is a way.
  const bool is_owed_answer =
      request.was_received && type_ == IBV_QPT_RC && is_faithful && !silence_.was_crowded;
  return silence_.was_peer_down && !is_owed_answer;
}

// ---- Receiving ----

bool QpModel::on_receive_completion(const ibv_wc& completion, Inbox& inbox) {
  const bool is_oldest = !inbox.posted.empty() && inbox.posted.begin()->first == completion.wr_id;
  const auto entry = inbox.posted.extract(completion.wr_id);
  TORTURE_EXPECT(entry && (is_oldest || inbox.is_shared) &&
                     std::exchange(last_receive_[&inbox], completion.wr_id) < completion.wr_id,
                 "QP {:#x} completed receive {} twice, or out of order", number_, completion.wr_id);
  const Inbox::Receive& receive = entry.mapped();

  if (completion.status != IBV_WC_SUCCESS) {
    TORTURE_EXPECT(excuses_receive(completion.status, receive),
                   "receive {} of QP {:#x} had no reason to end in {} ({:#x})", completion.wr_id,
                   number_, name_of(completion.status), completion.vendor_err);
    ++tally()[name_of(completion.status)];
    (completion.status == IBV_WC_WR_FLUSH_ERR ? has_flushed_ : has_reason_to_be_down_) = true;
    return true;
  }

  const RequestPtr message =
      is_reliable() ? take_reliable(inbox) : take_unreliable(completion, *receive.buffer);
  TORTURE_EXPECT(message, "QP {:#x} received {} bytes that were not sent, or received them twice",
                 number_, completion.byte_len);
  TORTURE_EXPECT(message->mistake == IBV_WC_SUCCESS, "{} should not have arrived", name(*message));
  TORTURE_EXPECT(matches(*message, completion, *receive.buffer),
                 "{} arrived with wrong bytes or a wrong completion", name(*message));
  TORTURE_EXPECT(!receive.has_bad_key || !message->is_send() || completion.byte_len == 0,
                 "{} was placed through a bad key", name(*message));
  TORTURE_EXPECT(!message->is_write() || message->remote->holds(message->data),
                 "{} was announced before it had landed", name(*message));
  if (is_reliable()) expect_earlier_writes(*message);
  message->was_received = true;
  ++tally()[inbox.is_shared ? "receive: from an SRQ" : "receive: from a QP's own queue"];
  return message->is_solicited;
}

bool QpModel::excuses_receive(ibv_wc_status status, const Inbox::Receive& receive) const {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR: return true;
    case IBV_WC_LOC_PROT_ERR: return receive.has_bad_key;
    case IBV_WC_LOC_LEN_ERR:
      return std::ranges::any_of(incoming_, [](const Message& message) {
        return message.request->mistake == IBV_WC_REM_INV_REQ_ERR;
      });
    case IBV_WC_LOC_ACCESS_ERR: return is_provoked_ && is_reliable();
    default: return false;
  }
}

/// The queues of an XRC domain complete apart, so each has its own order.
RequestPtr QpModel::take_reliable(const Inbox& inbox) {
  const auto next = std::ranges::find(incoming_, &inbox, &Message::inbox);
  if (next == incoming_.end()) return nullptr;
  RequestPtr request = std::move(next->request);
  incoming_.erase(next);
  return request;
}

/// These services pass on whatever the network repeats or reorders.
RequestPtr QpModel::take_unreliable(const ibv_wc& completion, const Buffer& buffer) {
  const auto found = std::ranges::find_if(incoming_, [&](const Message& message) {
    return matches(*message.request, completion, buffer);
  });
  if (found == incoming_.end()) return nullptr;
  const Request& request = *found->request;
  found->has_arrived = true;
  const std::uint64_t previous =
      std::exchange(last_message_[{request.sender->number_, request.is_multicast}], request.id);
  TORTURE_EXPECT(previous < request.id || !witness_.is_network_faithful(),
                 "{} arrived twice, or out of order", name(request));
  return found->request;
}

bool QpModel::matches(const Request& request, const ibv_wc& completion,
                      const Buffer& buffer) const {
  const bool is_datagram = type_ == IBV_QPT_UD;
  const bool invalidates = request.opcode == IBV_WR_SEND_WITH_INV;
  const unsigned flags = (request.has_immediate() ? IBV_WC_WITH_IMM : 0) |
                         (invalidates ? IBV_WC_WITH_INV : 0) | (is_datagram ? IBV_WC_GRH : 0);
  const std::size_t start = is_datagram ? kRoutingHeaderSize : 0;
  if (completion.opcode != (request.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) ||
      completion.wc_flags != flags || completion.byte_len != start + request.data.size() ||
      ((request.has_immediate() || invalidates) && completion.imm_data != request.immediate)) {
    return false;
  }
  if (is_reliable()) return buffer.holds(request.is_send() ? request.data : Bytes{});
  if (!request.is_send()) return true;

  // What an abandoned message left behind may follow.
  const Data contents = buffer.contents();
  constexpr std::size_t kSourceAddress = 32;
  return std::equal(request.data.begin(), request.data.end(), contents.data() + start) &&
         (!is_datagram ||
          (completion.src_qp == request.sender->number_ &&
           load_be32(&contents[kSourceAddress]) == request.sender->address_.ipv4()));
}

void QpModel::expect_earlier_writes(const Request& message) const {
  for (const RequestPtr& earlier : message.sender->outstanding_) {
    if (earlier->id >= message.id) return;
    TORTURE_EXPECT(!earlier->is_write() || earlier->remote->holds(earlier->data), "{} overtook {}",
                   name(message), name(*earlier));
  }
}

void QpModel::on_fatal_event(ibv_event_type event) {
  // An XRC receive QP has no completions of its own to report a bad receive with.
  const bool may_meet_bad_receive =
      type_ == IBV_QPT_XRC_RECV && std::ranges::any_of(incoming_, [](const Message& message) {
        return message.inbox->has_had_bad_key;
      });
  TORTURE_EXPECT(
      is_provoked_ || (event == IBV_EVENT_QP_FATAL && (is_made_to_fail_ || may_meet_bad_receive)),
      "QP {:#x} had no reason to raise {}", number_, name_of(event));
  has_reason_to_be_down_ = true;
}

// ---- The end ----

void QpModel::on_idle() {
  for (; !outstanding_.empty() && !is_out_of_sight_; outstanding_.pop_front()) {
    TORTURE_EXPECT(!outstanding_.front()->is_signaled, "{} has left its queue with no completion",
                   name(*outstanding_.front()));
    succeed(outstanding_.front());
  }
}

void QpModel::check_outcome() const {
  const bool is_down = witness_.is_down();
  TORTURE_EXPECT(has_reason_to_be_down_ || !(is_down || has_flushed_),
                 "QP {:#x} failed, and nothing told the program why", number_);
  TORTURE_EXPECT(is_down || !has_reason_to_be_down_, "QP {:#x} should have failed", number_);
  for (const RequestPtr& request : outstanding_) check_leftover(*request);
  for (const RequestPtr& request : leftovers_) check_leftover(*request);

  for (const auto& [request, inbox, has_arrived] : incoming_) {
    const bool is_owed = is_reliable()
                             ? !is_out_of_sight_
                             : !is_down && inbox->is_prompt && witness_.is_network_faithful();
    TORTURE_EXPECT(has_arrived || !is_owed || !request->has_succeeded ||
                       request->mistake != IBV_WC_SUCCESS ||
                       (!is_reliable() && is_revoked(request->remote)),
                   "{} succeeded, and never arrived at QP {:#x}", name(*request), number_);
  }
}

void QpModel::check_leftover(const Request& request) const {
  TORTURE_EXPECT(request.word == nullptr || holds_possible_value(*request.word),
                 "{} left a wrong value", name(request));
  if (!request.remote || request.opcode == IBV_WR_RDMA_READ) return;
  const bool must_land = request.has_succeeded && !request.has_immediate() &&
                         witness_.is_network_faithful() && !peer_->witness_.is_down() &&
                         !request.remote->is_revoked();
  const bool is_right = request.mistake != IBV_WC_SUCCESS ? request.remote->holds({})
                        : must_land                       ? request.remote->holds(request.data)
                                    : request.remote->holds_part_of(request.data);
  TORTURE_EXPECT(is_right, "{} left wrong bytes at its peer", name(request));
}

void QpModel::forget() {
  outstanding_.clear();
  leftovers_.clear();
  incoming_.clear();
}

}  // namespace softhca::torture
