#include "runtime/observe/process_chooser.hpp"

#include <sys/stat.h>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/fork.hpp"
#include "os/random.hpp"
#include "os/users_file.hpp"
#include "runtime/observe/crash_record.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::runtime {
namespace {

struct ProcessChoices {
  explicit ProcessChoices(const Settings& settings)
      : chooser{settings.seed.value_or(settings.is_hostile ? 1 : random_number() % 1'000'000),
                process_name()} {
    if (!settings.replay_file.empty()) {
      const Parsed<Replay> replay = load_replay(settings.replay_file);
      if (!replay) Log{settings}.notice("--replay makes no choices: " + replay.error());
      chooser.replay(replay ? std::span{replay->choices} : std::span<const Choice>{});
    }
    if (RunJournal* const journal = RunJournal::find()) enter_in(*journal);

    const auto is_chosen = [&](Hostility behaviour) {
      return settings.is_hostile_in(behaviour) && chooser.happens({hostility_name(behaviour)}, 1);
    };
    has_exact_depths = is_chosen(Hostility::kExactDepth);
    has_distinct_keys = settings.checks ? !settings.spares(Hostility::kDistinctKeys)
                                        : is_chosen(Hostility::kDistinctKeys);
  }

  void enter_in(RunJournal& journal) {
    entry = journal.add_process(chooser.process());
    chooser.record_with(std::bind_front(&RunJournal::add_choice, &journal, entry));
    if (entry == nullptr) return;
    namesakes = journal.count_namesakes(*entry);
    if (journal.is_of_sweep) record_crashes(journal, *entry);
  }

  Chooser chooser;
  RunJournal::Process* entry = nullptr;
  std::uint32_t namesakes = 0;
  bool has_exact_depths = false;
  bool has_distinct_keys = false;
};

const ProcessChoices& process_choices(const Settings& settings) {
  static constinit PerProcess<ProcessChoices> instances;
  return *instances.find_or_make([&] { return std::make_unique<ProcessChoices>(settings); });
}

}  // namespace

const Chooser& process_chooser(const Settings& settings) {
  return process_choices(settings).chooser;
}

RunJournal::Process* journal_entry(const Settings& settings) {
  return process_choices(settings).entry;
}

bool has_exact_depths(const Settings& settings) {
  return process_choices(settings).has_exact_depths;
}

bool has_distinct_keys(const Settings& settings) {
  return process_choices(settings).has_distinct_keys;
}

bool acts_in_this_process(const Settings& settings) {
  return settings.only_in.empty() || settings.only_in == process_chooser(settings).process();
}

std::uint64_t repeatable_number(const Settings& settings, std::string_view purpose) {
  if (!settings.seed) return random_number();
  const ProcessChoices& choices = process_choices(settings);
  return choices.chooser.bits({.source = purpose, .attempt = choices.namesakes + 1});
}

Parsed<Replay> load_replay(const std::string& path) {
  if (struct stat status{}; stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    return tl::unexpected{
        fmt::format("each process reads {}, so it must be a regular file", quote_word(path))};
  }
  return read_users_file(path, "a replay", kLongestReplay).and_then([&](const std::string& text) {
    return parse_replay(text, escaped(path));
  });
}

}  // namespace softhca::runtime
