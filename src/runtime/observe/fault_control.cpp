#include "runtime/observe/fault_control.hpp"

#include <algorithm>
#include <cerrno>
#include <thread>
#include <tuple>

#include <fmt/format.h>

#include "core/base/json.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "os/clock.hpp"
#include "os/control_socket.hpp"
#include "os/files.hpp"
#include "runtime/observe/control_requests.hpp"
#include "runtime/observe/fault_ids.hpp"

namespace softhca::runtime {
namespace {

constexpr Duration kPatienceWithFollowers = 3s;

void tell_launcher() {
  const ControlCall call{cluster_launcher_socket()};
  if (!call.is_connected()) return;
  call.send(control_request::kFollowFaults);
  (void)call.await_answer(now() + kPatienceWithFollowers);
}

tl::unexpected<Refusal> no_such_rule(std::uint64_t id) {
  return refuse(ENOENT,
                fmt::format("there is no fault rule {}; 'softhca fault list' lists them", id));
}

/// A cluster's file "ports" has a line "HOST DEVICE COUNT" for each device.
Parsed<void> check_port(const adapter::FaultRule& rule) {
  const std::string directory = cluster_directory();
  if (!rule.port || directory.empty()) return {};
  const std::string lines = read_file((directory + "/ports").c_str()).value_or("");
  std::uint64_t most = 0;
  for (const std::string_view line : split(lines, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() != 3 || (rule.device && *rule.device != words[1])) continue;
    if (rule.host && !equal_ignoring_case(*rule.host, words[0])) continue;
    most = std::max<std::uint64_t>(most, parse_integer(words[2]).value_or(0));
  }
  const std::uint64_t port = *rule.port;
  if (most == 0 || port <= most) return {};
  return tl::unexpected{
      fmt::format("port: there is no port {}, since the last is {}; for rail N, write "
                  "device=softhcaN",
                  port, most)};
}

std::vector<FaultTotals> sum_over(const FaultControl::Answers& answers) {
  std::vector<FaultTotals> rules;
  for (const Json& device : answers) {
    for (const Json& row : device.value("faults", Json::array())) {
      const FaultTotals key{row.value("id", std::uint64_t{0}), row.value("rule", "")};
      auto known = std::ranges::find_if(rules, [&](const FaultTotals& rule) {
        return rule.id == key.id && rule.text == key.text;
      });
      if (known == rules.end()) known = rules.insert(known, key);
      known->matched += row.value("matched", std::uint64_t{0});
      known->fired += row.value("fired", std::uint64_t{0});
    }
  }
  std::ranges::sort(rules, {},
                    [](const FaultTotals& rule) { return std::tie(rule.id, rule.text); });
  return rules;
}

}  // namespace

FaultTotals totals_of(const FaultTable::Record& record) {
  // This is read first, or a rule that fires and is then removed could seem never to have fired.
  const bool is_removed = *record.is_removed;
  // The launcher begins an outage on time even if no process is there to match it.
  const std::uint64_t fired = record.counts->fired;
  const std::uint64_t matched = std::max(record.counts->matched.load(), fired);
  return {record.id, record.text, matched, fired, is_removed};
}

std::string cluster_launcher_socket() { return cluster_directory() + "/launcher"; }

void announce_fault_news(const std::string& fabric) {
  const bool is_in_cluster = !cluster_directory().empty();
  if (is_in_cluster) tell_launcher();
  const SocketNames names{fabric};
  ask_control_sockets({[&](const auto& socket) { return is_in_cluster || names.has(socket); }},
                      control_request::kFollowFaults, kPatienceWithFollowers);
}

Parsed<void> FaultControl::check(std::string_view text) {
  if (text.size() > kLongestRule) {
    return tl::unexpected{fmt::format("the rule is too long: the limit is {} bytes", kLongestRule)};
  }
  return adapter::parse_fault_rule(text)
      .and_then([](const adapter::FaultRule& rule) {
        const Parsed<void> named = check_names(rule, cluster_host_names());
        return named ? check_port(rule) : named;
      })
      .map_error([&](const std::string& reason) { return quote_word(text) + ": " + reason; });
}

void FaultControl::follow_table(std::string_view request) const {
  tell_launcher();
  ask_(request);
}

Result<std::uint64_t> FaultControl::add(std::string_view text) const {
  using enum FaultTable::Audience;
  if (const auto checked = check(text); !checked) return refuse(EINVAL, checked.error());
  text = trim(text);
  Result<std::uint64_t> id =
      cluster_ ? cluster_->add(text, is_for_all_ ? kEveryone : kChosen) : new_fault_id();
  SOFTHCA_TRY(id);
  if (cluster_ && is_for_all_) {
    follow_table(control_request::kFollowFaults);
    return id;
  }

  const std::string_view verb =
      is_for_all_ ? control_request::kAddFabricFault : control_request::kAddFault;
  const Answers answers = ask_(fmt::format("{}{} {}", verb, *id, text));
  const auto has_taken = [](const Json& device) { return device.value("added", false); };
  if (std::ranges::any_of(answers, has_taken)) return id;
  if (const auto record = cluster_ ? cluster_->find(*id) : std::nullopt) *record->is_removed = true;
  return refuse(ESRCH, "no process took " + quote_word(text));
}

Result<FaultTotals> FaultControl::find(std::uint64_t id) const {
  if (id == 0) return no_such_rule(id);
  if (cluster_) {
    const auto record = cluster_->find(id);
    if (!record) return no_such_rule(id);
    return totals_of(*record);
  }
  const std::vector<FaultTotals> rules = sum_over(ask_(control_request::kCounters));
  const auto found = std::ranges::find(rules, id, &FaultTotals::id);
  FaultTotals totals = found != rules.end() ? *found : FaultTotals{.id = id, .is_removed = true};
  if (totals.fired == 0 && has_fault_fired(id)) totals.fired = 1;
  if (totals.is_removed && totals.fired == 0) return no_such_rule(id);
  return totals;
}

Result<> FaultControl::remove(std::uint64_t id) const {
  if (!cluster_) {
    const Result<FaultTotals> rule = find(id);
    SOFTHCA_TRY(rule);
    // It has fired, and its processes have ended. A test that tidies up has made no mistake.
    if (rule->is_removed) return {};
    const bool fits = rule->text.size() <= kLongestRule;
    ask_(fmt::format("{}{} {}", control_request::kRemoveFault, id, fits ? rule->text : ""));
    return {};
  }
  const auto record = cluster_->find(id);
  if (!record || record->is_removed->exchange(true)) return no_such_rule(id);
  follow_table(control_request::kFollowFaults);
  return {};
}

Result<> FaultControl::wait(std::uint64_t id, std::uint64_t count, Instant deadline) const {
  // Asking the processes costs each of them a thread, where the table costs them nothing.
  const Duration longest_pause = cluster_ ? 5ms : 50ms;
  const std::optional<FaultTable::Record> record = cluster_ ? cluster_->find(id) : std::nullopt;
  for (Duration pause = 1ms;; pause = std::min(2 * pause, longest_pause)) {
    const Result<FaultTotals> rule = record ? Result<FaultTotals>{totals_of(*record)} : find(id);
    SOFTHCA_TRY(rule);
    if (rule->fired >= count) return {};
    if (rule->is_removed) {
      return refuse(ENOENT, fmt::format("fault rule {} is gone, and will not fire any more", id));
    }
    const Instant time = now();
    if (time >= deadline) {
      return refuse(
          ETIMEDOUT,
          fmt::format("fault rule {} has matched {} and fired {} times in the time allowed",
                      quote_word(rule->text), rule->matched, rule->fired));
    }
    std::this_thread::sleep_for(std::min(pause, deadline - time));
  }
}

void FaultControl::clear() const {
  if (!cluster_ || !is_for_all_) {
    ask_(control_request::kClearFaults);
    return;
  }
  for (const FaultTable::Record& record : cluster_->records()) *record.is_removed = true;
  follow_table(control_request::kClearFaults);
}

std::vector<FaultTotals> FaultControl::list(const Answers& answers) const {
  std::vector<FaultTotals> rules = sum_over(answers);
  if (!cluster_ || !is_for_all_) return rules;
  // Those of a `softhca run` inside the cluster are not in its table.
  std::erase_if(rules, [](const FaultTotals& rule) { return rule.id != 0; });
  for (const FaultTable::Record& record : cluster_->records()) {
    if (!*record.is_removed) rules.push_back(totals_of(record));
  }
  return rules;
}

}  // namespace softhca::runtime
