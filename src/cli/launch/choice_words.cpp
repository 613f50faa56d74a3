#include "cli/launch/choice_words.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <vector>

#include <fmt/format.h>

#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

struct BehaviourWords {
  /// Follows the choice's subject.
  std::string_view deed;
  std::string_view cure;
};

// In the order of kHostilityNames.
constexpr std::array<BehaviourWords, kHostilityNames.size()> kBehaviourWords{{
    {"was read late",
     "An adapter may read a request and its buffer at any time until its completion. Poll that "
     "before reusing the buffer or counting on the peer having the data, or send inline."},
    {"was posted late",
     "A thread can be held up just before ibv_post_recv. Post the receive before whatever lets the "
     "peer send, or set rnr_retry to 7. With rdma_cm, that is the receiver's rnr_retry_count."},
    {"was held back",
     "Completions come when they come, singly or many at once. Poll until the one that you need is "
     "there, and after an event until the CQ is empty."},
    {"came between an empty poll and the arming",
     "Only a completion that comes after ibv_req_notify_cq raises an event. Poll once more after "
     "arming."},
    {"was granted exactly the sizes that it asked for",
     "Not every adapter rounds sizes up. Ask for all the requests, completions and inline data "
     "that "
     "you will use."},
    {"had its undefined fields scrambled",
     "A failed completion defines only wr_id, status, qp_num and vendor_err, and not its opcode. A "
     "send's has no byte_len. Tell requests apart by wr_id."},
    {"was placed out of order",
     "The bytes of a write may land in any order, so the last proves nothing. Wait for a "
     "completion, "
     "as of a write with immediate data."},
    {"had its last handshake message delayed",
     "A client's data can overtake ESTABLISHED. Be ready for it before calling rdma_accept."},
    {"got lkeys that differ from the rkeys",
     "A region's two keys need not be equal. Put the lkey in SGEs, and give the peer the rkey."},
}};

const BehaviourWords* words_for(std::string_view source) {
  const auto* found = std::ranges::find(kHostilityNames, source);
  return found != kHostilityNames.end() ? &kBehaviourWords[found - kHostilityNames.begin()]
                                        : nullptr;
}

bool has_several_processes(std::span<const Choice> choices) {
  return std::ranges::any_of(
      choices, [&](const Choice& choice) { return choice.process != choices.front().process; });
}

/// A further line, or nothing if there was such a process.
std::string why_process_is_missing(const std::string& wanted, const std::set<std::string>& seen) {
  constexpr std::size_t kMostNamed = 4;
  if (seen.empty()) return "\n  No process opened a device";
  if (wanted.empty() || seen.contains(wanted)) return {};
  std::string names;
  for (std::size_t index = 0; const std::string& name : seen) {
    if (index++ < kMostNamed)
      names += fmt::format("{}{}", names.empty() ? "" : ", ", quote_word(name));
  }
  if (seen.size() > kMostNamed) names += fmt::format(" and {} more", seen.size() - kMostNamed);
  return fmt::format(
      "\n  No process had that name; this run had {}\n"
      "  A process is named by its command line, so keep that, or change 'process' in the file",
      names);
}

}  // namespace

std::string describe_choice(const Choice& choice, bool names_process) {
  const BehaviourWords* words = words_for(choice.source);
  const std::string deed =
      words != nullptr ? std::string{words->deed} : "was hit by " + quote_word(choice.source);
  const bool has_place = names_process && !choice.process.empty();
  return fmt::format("{} {}{}", escaped(choice.subject), deed,
                     has_place ? ", in " + quote_word(choice.process) : "");
}

std::string_view cure_for(std::string_view source) {
  const BehaviourWords* words = words_for(source);
  return words != nullptr ? words->cure : "";
}

std::string account_of_hostility(const Settings& settings, std::span<const Choice> made) {
  constexpr std::size_t kWidth = 88;
  const bool names_process = has_several_processes(made);
  std::vector<std::string_view> told;
  std::string text;
  for (auto choice = made.rbegin(); choice != made.rend(); ++choice) {
    const std::string_view source = choice->source;
    if (words_for(source) == nullptr || std::ranges::count(told, source) != 0) continue;
    told.push_back(source);
    const auto count = std::ranges::count(made, source, &Choice::source);
    text += fmt::format("\n  {}{}: {}\n    try: {}", source,
                        count > 1 ? fmt::format(", {} times, and last", count) : "",
                        describe_choice(*choice, names_process),
                        wrap_words(cure_for(source), kWidth, "         "));
  }
  if (text.empty()) return text;
  if (!settings.replay_file.empty()) return "the program failed after --replay did this:" + text;
  return fmt::format(
      "the program failed after --hostile did this, of which the latest comes first:{0}\n"
      "  'softhca sweep --seeds {1}-{1} -- PROGRAM' finds which of it matters",
      text, settings.seed.value_or(1));
}

std::string account_of_missed_choices(std::span<const Choice> listed, std::span<const Choice> made,
                                      const std::set<std::string>& processes) {
  std::set<std::tuple<std::string_view, std::string_view, std::string_view>> seen;
  for (const Choice& choice : made) {
    seen.emplace(choice.process, choice.source, choice.subject);
    seen.emplace("", choice.source, choice.subject);
  }
  const auto is_missed = [&](const Choice& choice) {
    return !seen.contains({choice.process, choice.source, choice.subject});
  };
  const auto first = std::ranges::find_if(listed, is_missed);
  if (first == listed.end()) return {};
  return fmt::format("{} of the {} choice{} of --replay never came up, such as: {}{}",
                     std::ranges::count_if(listed, is_missed), listed.size(),
                     listed.size() == 1 ? "" : "s", describe_choice(*first, true),
                     why_process_is_missing(first->process, processes));
}

}  // namespace softhca::cli
