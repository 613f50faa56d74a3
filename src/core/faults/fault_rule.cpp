#include "core/faults/fault_rule.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "core/errors/names.hpp"
#include "core/errors/refusal.hpp"

namespace softhca::adapter {
namespace {

using Taken = Parsed<void>;

tl::unexpected<std::string> bad_rule(std::string reason) {
  return tl::unexpected{std::move(reason)};
}

Taken take_nothing(FaultRule& /*rule*/, std::string_view value) {
  return value.empty() ? Taken{} : bad_rule("it takes no value");
}

Taken take_probability(FaultRule& rule, std::string_view value) {
  if (value.empty()) return {};
  if (rule.probability != 1) return bad_rule("the rule has a chance already");
  if (value == "1") return tl::unexpected{std::string{"1 is ambiguous: write 1% or 100%"}};
  return parse_fraction(value).map([&](double fraction) { rule.probability = fraction; });
}

Taken take_chance(FaultRule& rule, std::string_view value) {
  return value.empty() ? bad_rule("give one such as 1%") : take_probability(rule, value);
}

template <auto Field>
Taken take_duration(FaultRule& rule, std::string_view value) {
  return parse_duration(value).map([&](Duration duration) { rule.*Field = duration; });
}

Taken take_rate(FaultRule& rule, std::string_view value) {
  constexpr double kLeastRate = 1000;
  const auto rate = parse_rate(value);
  if (rate && *rate < kLeastRate) return bad_rule("the least rate is 1kbit");
  return rate.map([&](double bits_per_second) { rule.bits_per_second = bits_per_second; });
}

Taken take_command(FaultRule& rule, std::string_view value) {
  const auto names = command_names();
  const auto found = std::ranges::find(names, upper_case(value));
  if (found != names.end()) return rule.command = *found, Taken{};
  const std::string hint = did_you_mean(command_of_verb(value).value_or(value), names);
  return bad_rule(
      fmt::format("{} is not a firmware command{}", quote_word(value),
                  hint.empty() ? fmt::format("; they are {}", fmt::join(names, ", ")) : hint));
}

Taken take_timeout(FaultRule& rule, std::string_view value) {
  rule.delay = Duration::max();
  return take_nothing(rule, value);
}

Taken take_command_status(FaultRule& rule, std::string_view value) {
  std::vector<std::string_view> names;
  for (const FirmwareStatus& status : firmware_statuses().subspan(1)) {
    if (equal_ignoring_case(value, status.name) || parse_integer(value) == status.code) {
      return rule.command_status = &status, Taken{};
    }
    names.push_back(status.name);
  }
  return bad_rule(not_among(value, names));
}

Taken take_completion_status(FaultRule& rule, std::string_view value) {
  std::string_view name = value;
  remove_prefix_ignoring_case(name, "IBV_WC_");
  std::vector<std::string_view> names;
  for (unsigned number = IBV_WC_LOC_LEN_ERR; number <= IBV_WC_GENERAL_ERR; ++number) {
    const auto status = static_cast<ibv_wc_status>(number);
    if (equal_ignoring_case(name, softhca::name_of(status)) || parse_integer(name) == number) {
      return rule.completion_status = status, Taken{};
    }
    names.push_back(softhca::name_of(status));
  }
  return bad_rule(fmt::format("{} is not an error status such as RETRY_EXC_ERR or 12{}",
                              quote_word(value), did_you_mean(upper_case(name), names)));
}

/// These are the statuses with which a responder's own fault ends a receive.
Taken take_receive_status(FaultRule& rule, std::string_view value) {
  const bool is_chance = value.empty() || value.find_first_of("%.") != std::string_view::npos;
  if (is_chance) return take_probability(rule, value);
  const bool is_known =
      take_completion_status(rule, value) && (rule.completion_status == IBV_WC_LOC_PROT_ERR ||
                                              rule.completion_status == IBV_WC_LOC_LEN_ERR);
  return is_known ? Taken{}
                  : bad_rule(quote_word(value) + " is not LOC_PROT_ERR, LOC_LEN_ERR or a chance");
}

bool is_host_name(std::string_view text) {
  constexpr std::string_view kAllowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  return !text.empty() && upper_case(text).find_first_not_of(kAllowed) == std::string::npos;
}

Taken take_peer(FaultRule& rule, std::string_view value) {
  if (const auto address = Gid::parse(std::string{value})) return rule.peers = {*address}, Taken{};
  // Digits and dots alone are a slip in an address.
  if (!is_host_name(value) || value.find_first_not_of("0123456789.") == std::string_view::npos) {
    return bad_rule(quote_word(value) + " is not an IPv4 or IPv6 address, or the name of a host");
  }
  rule.peer_name = value;
  return {};
}

Taken take_host(FaultRule& rule, std::string_view value) {
  rule.host = value;
  return is_host_name(value) ? Taken{} : bad_rule(quote_word(value) + " is not the name of a host");
}

Taken take_program(FaultRule& rule, std::string_view value) {
  rule.program = value.substr(value.rfind('/') + 1);
  return rule.program->empty() ? bad_rule("give the name of a program") : Taken{};
}

Taken take_opcode(FaultRule& rule, std::string_view value) {
  return parse_opcode_filter(value).map([&](const OpcodeFilter& filter) { rule.opcode = filter; });
}

Taken take_qp(FaultRule& rule, std::string_view value) {
  const bool is_ordinal = value.starts_with('#');
  const std::uint64_t number = parse_integer(value.substr(is_ordinal ? 1 : 0)).value_or(0);
  if (number == 0 || number > kMask24) {
    return bad_rule(quote_word(value) +
                    " is not a QP number such as 0x4801, or #2 for the second QP created");
  }
  rule.qp = is_ordinal ? QpSelector{.ordinal = number} : QpSelector{.number = Qpn(number)};
  return {};
}

Taken take_device(FaultRule& rule, std::string_view value) {
  rule.device = value;
  return value.empty() ? bad_rule("give the name of a device") : Taken{};
}

Taken take_port(FaultRule& rule, std::string_view value) {
  const std::uint64_t number = parse_integer(value).value_or(0);
  if (number == 0 || number > PortSet::kMost) {
    return bad_rule(fmt::format("{} is not a port of a device, from 1 to {}", quote_word(value),
                                PortSet::kMost));
  }
  rule.port = number;
  return {};
}

Taken take_nth(FaultRule& rule, std::string_view value) {
  const std::size_t separator = value.find_first_of("-.");
  const std::uint64_t first = parse_integer(trim(value.substr(0, separator))).value_or(0);
  std::uint64_t last = first;
  if (separator != std::string_view::npos) {
    std::string_view rest = value.substr(separator);
    const bool is_range =
        remove_prefix_ignoring_case(rest, "-") || remove_prefix_ignoring_case(rest, "..");
    last = !is_range ? 0 : rest.empty() ? UINT64_MAX : parse_integer(trim(rest)).value_or(0);
  }
  rule.nth = {first, last};
  if (first != 0 && first <= last) return {};
  return bad_rule(quote_word(value) + " is not a count of 1 or more, or a range such as 3-7 or 3-");
}

struct RuleWord {
  std::string_view name;
  Taken (*take)(FaultRule&, std::string_view value);
  std::optional<FaultAction> action;
};

constexpr RuleWord kRuleWords[] = {
    {"drop", take_probability, FaultAction::kDrop},
    {"reorder", take_probability, FaultAction::kReorder},
    {"duplicate", take_probability, FaultAction::kDuplicate},
    {"corrupt", take_probability, FaultAction::kCorrupt},
    {"bit-flip", take_probability, FaultAction::kBitFlip},
    {"ecn", take_probability, FaultAction::kMark},
    {"delay", take_duration<&FaultRule::delay>, FaultAction::kDelay},
    {"rate", take_rate, FaultAction::kRate},
    {"command", take_command, FaultAction::kCommand},
    {"complete", take_completion_status, FaultAction::kComplete},
    {"rnr", take_probability, FaultAction::kRnr},
    {"receive-error", take_receive_status, FaultAction::kReceiveError},
    {"cm-reject", take_probability, FaultAction::kCmReject},
    {"addr-error", take_probability, FaultAction::kAddrError},
    {"route-error", take_probability, FaultAction::kRouteError},
    {"qp-error", take_nothing, FaultAction::kQpError},
    {"cq-error", take_nothing, FaultAction::kCqError},
    {"gid-change", take_nothing, FaultAction::kGidChange},
    {"addr-change", take_nothing, FaultAction::kAddrChange},
    {"partition", take_nothing, FaultAction::kPartition},
    {"port-down", take_nothing, FaultAction::kPortDown},
    {"host-down", take_nothing, FaultAction::kHostDown},
    {"fatal", take_nothing, FaultAction::kFatal},
    {"device-removal", take_nothing, FaultAction::kDeviceRemoval},
    {"timeout", take_timeout},
    {"status", take_command_status},
    {"peer", take_peer},
    {"opcode", take_opcode},
    {"qp", take_qp},
    {"host", take_host},
    {"program", take_program},
    {"device", take_device},
    {"port", take_port},
    {"nth", take_nth},
    {"chance", take_chance},
    {"after", take_duration<&FaultRule::after>},
    {"for", take_duration<&FaultRule::length>},
};

using GivenWords = std::map<std::string_view, const RuleWord*>;

Taken take_word(std::string_view word, FaultRule& rule, GivenWords& given) {
  const std::size_t equals = word.find('=');
  const std::string_view name = trim(word.substr(0, equals));
  const std::string_view value = equals == word.npos ? "" : trim(word.substr(equals + 1));
  const auto* known = std::ranges::find_if(kRuleWords, [&](const RuleWord& candidate) {
    return equal_ignoring_case(candidate.name, name);
  });
  if (known == std::end(kRuleWords)) {
    std::vector<std::string_view> names;
    for (const RuleWord& candidate : kRuleWords) names.push_back(candidate.name);
    if (name.ends_with('%')) {
      return bad_rule(
          fmt::format("write {} as a matcher: chance={}", quote_word(name), escaped(name)));
    }
    const std::string hint = did_you_mean(name, names);
    return bad_rule(fmt::format("{} is not an action or a matcher{}", quote_word(name),
                                !hint.empty() ? hint : "; " + describe_rule_words()));
  }
  if (!given.emplace(known->name, known).second) {
    return bad_rule(fmt::format("{} is given twice", known->name));
  }
  if (equals != word.npos && value.empty()) {
    return bad_rule(fmt::format("{}: nothing follows the '='", known->name));
  }
  return known->take(rule, value).map_error([&](const std::string& reason) {
    return fmt::format("{}: {}", known->name, reason);
  });
}

Taken choose_action(FaultRule& rule, const GivenWords& given) {
  std::vector<std::string_view> actions;
  for (const auto& [name, word] : given) {
    // Beside a command, a delay is that of its answer.
    if (!word->action || (name == "delay" && given.contains("command"))) continue;
    actions.push_back(name);
    rule.action = *word->action;
  }
  if (actions.size() == 1) return {};
  if (!actions.empty()) {
    return bad_rule(fmt::format("a rule has one action, and this has {}; make a rule of each",
                                fmt::join(actions, " and ")));
  }
  return bad_rule("the rule has no action; give " + list_alternatives(fault_action_names()));
}

Taken check_opcode(const FaultRule& rule) {
  if (!rule.opcode) return {};
  if (rule.action == FaultAction::kBitFlip && !rule.opcode->selects_data()) {
    return bad_rule("with bit-flip, opcode must name a SEND, a WRITE or a READ_RESPONSE");
  }
  if (rule.acts_on_receives() && !rule.opcode->selects_receives()) {
    return bad_rule("with that action, opcode must name a SEND or a WRITE_WITH_IMM");
  }
  if (rule.acts_on_packets() || rule.acts_on_receives() || rule.opcode->selects_requests())
    return {};
  return bad_rule("with that action, opcode must name a request that a program can post");
}

/// A word that could have no effect is a mistake, and silence about it would pass a user's test.
Taken check_combination(const FaultRule& rule, const GivenWords& given) {
  using enum FaultAction;
  const auto forbid = [&](std::initializer_list<std::string_view> names, std::string_view why) {
    const auto* found =
        std::ranges::find_if(names, [&](auto name) { return given.contains(name); });
    return found == names.end() ? Taken{} : bad_rule(fmt::format("{} {}", *found, why));
  };
  if (rule.action == kCommand) {
    if (given.count("timeout") + given.count("status") + given.count("delay") != 1) {
      return bad_rule("command needs one of timeout, status=NAME and delay=TIME");
    }
    return forbid({"peer", "opcode", "port"}, "does not apply to a command");
  }
  SOFTHCA_TRY(forbid({"timeout", "status"}, "goes only with command=NAME"));
  switch (rule.action) {
    case kCmReject:
    case kAddrError:
    case kRouteError: return forbid({"opcode", "qp"}, "does not apply to a step of rdma_cm");
    case kFatal:
    case kQpError:
    case kCqError:
      SOFTHCA_TRY(
          forbid({"for"}, "does not apply to an error that lasts until the program recovers"));
      break;
    case kGidChange:
    case kAddrChange: SOFTHCA_TRY(forbid({"for"}, "does not apply to a single event")); break;
    case kHostDown:
      SOFTHCA_TRY(forbid({"device", "port"}, "does not apply to a whole host; use port-down"));
      break;
    default: break;
  }
  if (rule.fails_device() && rule.port) {
    return bad_rule("port does not apply to a failure of the whole device");
  }
  return check_opcode(rule);
}

/// A rule for queues finds its own by their QP and peer, and the peer of a partition is its far
/// side.
bool waits_for_request(const FaultRule& rule, const GivenWords& given) {
  using enum FaultAction;
  if (!rule.happens_once()) return false;
  if (rule.nth || rule.opcode || given.contains("chance")) return true;
  if (rule.action == kQpError || rule.action == kCqError) return false;
  return rule.qp || (given.contains("peer") && rule.action != kPartition);
}

}  // namespace

bool RuleCounts::begin_outage(Instant time) {
  std::uint64_t never = 0;
  if (!began.compare_exchange_strong(never, time.time_since_epoch() / 1ns)) return false;
  ++fired;
  return true;
}

Instant FaultRule::shared_start(Instant added) const {
  if (!waits_for_request) return added + after;
  const auto began = static_cast<std::int64_t>(counts->began.load());
  return began > 0 ? Instant{began * 1ns} : kNever;
}

std::vector<std::string_view> fault_action_names() {
  std::vector<std::string_view> names;
  for (const RuleWord& word : kRuleWords) {
    if (word.action) names.push_back(word.name);
  }
  return names;
}

std::string describe_rule_words() {
  std::vector<std::string_view> others;
  for (const RuleWord& word : kRuleWords) {
    if (!word.action) others.push_back(word.name);
  }
  return fmt::format("the actions are {}, and the other words are {}",
                     fmt::join(fault_action_names(), ", "), fmt::join(others, ", "));
}

Parsed<FaultRule> parse_fault_rule(std::string_view text) {
  FaultRule rule{.text = std::string{trim(text)}};
  GivenWords given;
  for (const std::string_view word : split(text, ',')) {
    if (auto taken = take_word(word, rule, given); !taken) return bad_rule(taken.error());
  }
  return choose_action(rule, given)
      .and_then([&] { return check_combination(rule, given); })
      .map([&] {
        rule.waits_for_request = waits_for_request(rule, given);
        return rule;
      });
}

}  // namespace softhca::adapter
