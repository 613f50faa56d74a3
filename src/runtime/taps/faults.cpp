#include "runtime/taps/faults.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/clock.hpp"
#include "os/exit_lock.hpp"
#include "os/random.hpp"

namespace softhca::runtime {
namespace {

using adapter::FaultAction;
using adapter::FaultRule;

std::optional<FaultRule> copy_of(const FaultRule* rule) {
  return rule != nullptr ? std::optional{*rule} : std::nullopt;
}

}  // namespace

Faults::Faults(const Settings& settings, std::string device, Log& log, EventLoop::Alarm& alarm)
    : settings_{settings},
      device_{std::move(device)},
      log_{log},
      alarm_{alarm},
      seed_{settings.seed ? *settings.seed : random_number() % 1'000'000} {
  plan_.on_first_firing([this](const FaultRule& rule) { note_first_firing(rule); });
}

void Faults::begin() {
  std::call_once(has_begun_, [this] {
    for (const std::string& text : settings_.faults) add(*adapter::parse_fault_rule(text));
  });
}

void Faults::add(FaultRule rule) {
  if (!is_concerned_by(rule)) return;
  const std::scoped_lock lock{mutex_};
  has_rules_ = true;
  if (rule.action == FaultAction::kComplete || rule.happens_once()) watches_requests_ = true;
  if (rule.acts_on_packets() || rule.action == FaultAction::kPortDown) disturbs_packets_ = true;
  const Instant time = now();
  plan_.add(std::move(rule), time);
  refresh(time);
}

void Faults::clear() {
  const std::scoped_lock lock{mutex_};
  plan_.clear();
  has_rules_ = false;
  refresh(now());
}

std::vector<adapter::FaultPlan::Entry> Faults::entries() {
  const std::scoped_lock lock{mutex_};
  return {plan_.entries().begin(), plan_.entries().end()};
}

void Faults::refresh(Instant time) {
  is_port_down_ = plan_.is_in_force(FaultAction::kPortDown, time);
  is_removed_ = plan_.is_in_force(FaultAction::kDeviceRemoval, time);
  next_news_ = plan_.deadline(time);
  if (next_news_ != kNever) alarm_.set(next_news_);
}

void Faults::note_qp(std::uint32_t ordinal, Qpn number) {
  if (!has_rules()) return;
  const std::scoped_lock lock{mutex_};
  plan_.note_qp(ordinal, number);
}

adapter::PacketFate Faults::judge_packet(const adapter::Traffic& packet, std::size_t size,
                                         Instant time) {
  if (!has_rules()) return {};
  const std::scoped_lock lock{mutex_};
  return plan_.judge_packet(packet, size, time);
}

std::optional<FaultRule> Faults::judge_request(const adapter::Traffic& request) {
  if (!has_rules() || !watches_requests()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  const Instant time = now();
  const FaultRule* rule = plan_.judge_request(request, time);
  if (rule != nullptr && rule->action >= FaultAction::kPortDown) {
    set_off_.push_back(*rule);
    refresh(time);
    alarm_.set(next_news_ = time);
  }
  return copy_of(rule);
}

std::optional<FaultRule> Faults::judge_command(std::string_view name,
                                               std::optional<std::uint32_t> qp_ordinal) {
  if (!has_rules()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  return copy_of(plan_.judge_command(name, qp_ordinal, now()));
}

std::optional<FaultRule> Faults::judge_connection(const Gid& peer) {
  if (!has_rules()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  return copy_of(plan_.judge_connection(peer, now()));
}

bool Faults::has_news() {
  if (!watches_requests()) return false;
  const std::scoped_lock lock{mutex_};
  return !set_off_.empty() || now() >= next_news_;
}

std::vector<FaultRule> Faults::take_news(const std::function<bool(const FaultRule&)>& has_victim) {
  constexpr Duration kWaitForVictim = 20ms;
  const std::scoped_lock lock{mutex_};
  const Instant time = now();
  std::vector<FaultRule> news = std::exchange(set_off_, {});
  plan_.fire_due(time, [&](const FaultRule& rule) {
    if (!has_victim(rule)) return false;
    news.push_back(rule);
    return true;
  });
  refresh(time);
  if (next_news_ <= time) alarm_.set(next_news_ = time + kWaitForVictim);
  return news;
}

/// The tally is written at once, since the process may not live to exit.
void Faults::note_first_firing(const FaultRule& rule) const {
  log_.trace(fmt::format("fault rule {} fires", quote_word(rule.text)));
  if (!tally_.is_kept() || std::ranges::count(settings_.faults, rule.text) == 0) return;
  if (const auto added = tally_.add(rule.text); !added) {
    log_.notice(fmt::format("fault rule {} fires, but softhca run cannot be told: {}",
                            quote_word(rule.text), added.error()));
  }
}

void Faults::report_unfired(std::span<Faults* const> devices) {
  std::map<std::string, bool> has_fired;
  for (Faults* faults : devices) {
    if (!faults->has_rules()) continue;
    const auto lock = lock_for_exit(faults->mutex_);
    if (!lock) return;
    for (const auto& entry : faults->plan_.entries())
      has_fired[entry.rule.text] |= entry.fired != 0;
  }
  for (const auto& [text, fired] : has_fired) {
    const Faults& first = *devices.front();
    const bool is_tallied =
        std::ranges::count(first.settings_.faults, text) != 0 && first.tally_.is_within_reach();
    if (!fired && !is_tallied) {
      first.log_.notice(fmt::format("fault rule {} never fired", quote_word(text)));
    }
  }
}

}  // namespace softhca::runtime
