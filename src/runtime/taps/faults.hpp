#pragma once

#include <atomic>
#include <mutex>

#include "core/faults/fault_plan.hpp"
#include "os/event_loop.hpp"
#include "runtime/observe/log.hpp"
#include "runtime/observe/tally.hpp"

namespace softhca::runtime {

/// A device's fault rules, for all its threads and on the real clock. Its lock is taken last.
class Faults {
 public:
  /// `alarm` rings when the device should call take_news().
  Faults(const Settings& settings, std::string device, Log& log, EventLoop::Alarm& alarm);

  /// Starts the rules of --fault, and so their clocks. Later calls do nothing.
  void begin();
  bool is_concerned_by(const adapter::FaultRule& rule) const {
    return !rule.device || rule.device == device_;
  }
  /// Ignores a rule that is for another device.
  void add(adapter::FaultRule rule);
  void clear();
  std::vector<adapter::FaultPlan::Entry> entries();
  std::uint64_t seed() const { return seed_; }

  // These need no lock.
  bool has_rules() const { return has_rules_.load(std::memory_order_relaxed); }
  /// Whether there has ever been a rule that must see each send request, or each packet.
  bool watches_requests() const { return watches_requests_.load(std::memory_order_relaxed); }
  bool disturbs_packets() const { return disturbs_packets_.load(std::memory_order_relaxed); }
  bool is_port_down() const { return is_port_down_.load(std::memory_order_relaxed); }
  bool is_removed() const { return is_removed_.load(std::memory_order_relaxed); }

  void note_qp(std::uint32_t ordinal, Qpn number);
  adapter::PacketFate judge_packet(const adapter::Traffic& packet, std::size_t size, Instant time);
  std::optional<adapter::FaultRule> judge_request(const adapter::Traffic& request);
  std::optional<adapter::FaultRule> judge_command(std::string_view name,
                                                  std::optional<std::uint32_t> qp_ordinal);
  std::optional<adapter::FaultRule> judge_connection(const Gid& peer);

  bool has_news();
  /// The rules whose effect on the device is now due. `has_victim` says whether there is anything
  /// for a rule to hit yet.
  std::vector<adapter::FaultRule> take_news(
      const std::function<bool(const adapter::FaultRule&)>& has_victim);

  /// Tells the user of the rules that fired on none of a process's devices, except for those that
  /// `softhca run` will report.
  static void report_unfired(std::span<Faults* const> devices);

 private:
  void note_first_firing(const adapter::FaultRule& rule) const;
  void refresh(Instant time);

  const Settings& settings_;
  std::string device_;
  Log& log_;
  EventLoop::Alarm& alarm_;
  std::uint64_t seed_;
  Tally tally_{kFaultTally};
  std::once_flag has_begun_;

  std::atomic<bool> has_rules_ = false;
  std::atomic<bool> watches_requests_ = false;
  std::atomic<bool> disturbs_packets_ = false;
  std::atomic<bool> is_port_down_ = false;
  std::atomic<bool> is_removed_ = false;

  std::mutex mutex_;
  adapter::FaultPlan plan_{seed_};
  /// Rules that a send request has set off, where the device's lock cannot be taken.
  std::vector<adapter::FaultRule> set_off_;
  Instant next_news_ = kNever;
};

}  // namespace softhca::runtime
