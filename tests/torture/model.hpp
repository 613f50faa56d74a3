// The model: what the verbs specification lets a program see, given what it has posted. It knows
// nothing of packets, and uses none of the product's transport.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "core/base/gid.hpp"
#include "core/base/verbs.hpp"
#include "torture/memory.hpp"

namespace softhca::torture {

inline constexpr std::uint32_t kRoutingHeaderSize = 40;

class QpModel;

/// A receive queue, shared or not.
struct Inbox {
  struct Receive {
    std::unique_ptr<Buffer> buffer;
    bool has_bad_key = false;
  };

  /// By `wr_id`, which rises.
  std::map<std::uint64_t, Receive> posted;
  bool is_shared = false;
  /// Whether a receive is posted for each message before it is sent.
  bool is_prompt = false;
  bool has_had_bad_key = false;
  /// Whether a QP went away that may have taken receives with it.
  bool may_have_lost_receives = false;
};

/// The word that one QP's atomics work on.
struct Word {
  std::shared_ptr<Buffer> memory;
  /// Its value after the last atomic that completed, and after each of those posted since.
  std::deque<std::uint64_t> values;
};

struct Request {
  std::uint64_t id = 0;
  ibv_wr_opcode opcode{};
  bool is_signaled = false;
  bool is_solicited = false;
  bool is_multicast = false;
  /// Immediate data, or the key to invalidate.
  std::uint32_t immediate = 0;
  /// What it carries, or is to bring back.
  Data data;
  std::shared_ptr<Buffer> local;
  std::shared_ptr<Buffer> remote;
  Word* word = nullptr;
  /// The error that a deliberate mistake in it calls for.
  ibv_wc_status mistake = IBV_WC_SUCCESS;
  /// Where its receive comes from, if it needs one and has a single receiver.
  Inbox* inbox = nullptr;
  std::function<void()> on_success;

  QpModel* sender = nullptr;
  std::uint32_t earlier_mishaps = 0;
  bool has_succeeded = false;
  bool was_received = false;

  bool is_send() const;
  bool is_write() const;
  bool has_immediate() const;
  bool takes_receive() const { return is_send() || has_immediate(); }
  bool has_local_mistake() const {
    return mistake == IBV_WC_LOC_PROT_ERR || mistake == IBV_WC_LOC_LEN_ERR;
  }
};

using RequestPtr = std::shared_ptr<Request>;

/// One queue pair, from its creation or reset to the next. Each check that fails ends the run.
class QpModel {
 public:
  /// What only the world outside the QP can tell.
  class Witness {
   public:
    virtual ~Witness() = default;
    /// Whether the QP is in ERR, or gone.
    virtual bool is_down() const = 0;
    /// Counts what has happened to the packets between the QP and its peer.
    virtual std::uint32_t mishaps() const = 0;
    /// Whether every packet of the run has arrived once, and in order.
    virtual bool is_network_faithful() const = 0;
  };

  /// How things stood when the QP ran out of retries.
  struct Silence {
    bool was_peer_down = false;
    /// As Witness::mishaps().
    std::uint32_t mishaps = 0;
    bool was_last_attempt_harmed = false;
    /// Whether a link has ever had no room for a packet to the QP.
    bool was_crowded = false;
  };

  QpModel(const Witness& witness, ibv_qp_type type, std::uint32_t number, const Gid& address)
      : witness_{witness}, type_{type}, number_{number}, address_{address} {}

  bool is_reliable() const { return type_ != IBV_QPT_UC && type_ != IBV_QPT_UD; }
  const std::deque<RequestPtr>& outstanding() const { return outstanding_; }
  std::size_t messages_awaited() const;
  bool waits_for_receives_for_ever() const { return rnr_retry_ == 7; }
  bool is_out_of_sight() const { return is_out_of_sight_; }

  // ---- What the program does ----

  void connect(QpModel& peer) { peer_ = &peer; }
  void set_retries(std::uint8_t retry_count, std::uint8_t rnr_retry);
  void post(const RequestPtr& request);
  /// `request` is on its way to this QP.
  void await(const RequestPtr& request, Inbox& inbox);
  /// From now on the peer's requests may rightly make this QP fail.
  void provoke() { is_provoked_ = true; }
  /// The program or a fault rule stops the QP: with that status for a request, or as a whole.
  void expect_failure(std::optional<ibv_wc_status> status = std::nullopt);
  /// The QP has gone from SQE back to RTS.
  void recover() { has_failed_send_ = false; }
  /// Its completions may be lost from here on: it is destroyed or reset, or its CQ has overrun.
  void lose_sight();

  // ---- What the program sees ----

  void on_send_completion(const ibv_wc& completion);
  /// Returns whether the completion is a solicited one.
  bool on_receive_completion(const ibv_wc& completion, Inbox& inbox);
  void on_fatal_event(ibv_event_type event);
  void on_silence(const Silence& silence) { silence_ = silence; }

  // ---- The end ----

  /// The send queue is empty and every completion has been polled.
  void on_idle();
  /// Call once the network is quiet, and every completion has been polled.
  void check_outcome() const;
  /// Lets go of all buffers.
  void forget();

 private:
  struct Message {
    RequestPtr request;
    Inbox* inbox;
    bool has_arrived = false;
  };

  std::string name(const Request& request) const;
  void succeed(const RequestPtr& request);
  void expect_has_run(const Request& atomic) const;
  void give_up(const RequestPtr& request);
  bool excuses(const Request& request, ibv_wc_status status);
  bool excuses_silence(const Request& request) const;
  bool excuses_receive(ibv_wc_status status, const Inbox::Receive& receive) const;
  RequestPtr take_reliable(const Inbox& inbox);
  RequestPtr take_unreliable(const ibv_wc& completion, const Buffer& buffer);
  bool matches(const Request& request, const ibv_wc& completion, const Buffer& buffer) const;
  void expect_earlier_writes(const Request& message) const;
  void check_leftover(const Request& request) const;

  const Witness& witness_;
  ibv_qp_type type_;
  std::uint32_t number_;
  Gid address_;
  QpModel* peer_ = nullptr;
  std::uint8_t retry_count_ = 0;
  std::uint8_t rnr_retry_ = 0;

  std::deque<RequestPtr> outstanding_;
  /// Requests that may yet take effect: those that failed, and those of unreliable services.
  std::vector<RequestPtr> leftovers_;
  std::deque<Message> incoming_;
  std::map<const Inbox*, std::uint64_t> last_receive_;
  /// By the sender's number, and whether it sent to a group: those messages take another path.
  std::map<std::pair<std::uint32_t, bool>, std::uint64_t> last_message_;

  std::set<ibv_wc_status> injected_;
  Silence silence_;
  bool is_made_to_fail_ = false;
  bool is_provoked_ = false;
  bool has_failed_send_ = false;
  bool has_reason_to_be_down_ = false;
  bool has_flushed_ = false;
  bool is_out_of_sight_ = false;
};

}  // namespace softhca::torture
