#include "runtime/observe/run_journal.hpp"

#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "os/mapped_file.hpp"

namespace softhca::runtime {
namespace {

constexpr char kJournalSeparator = '\x1f';

}  // namespace

std::string_view text_within(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

RunJournal* RunJournal::find() {
  for (const std::string& path : Tally{kRunJournal}.reachable_paths()) {
    const std::span<char> mapped = map_whole_file(path);
    if (mapped.size() == sizeof(RunJournal)) return reinterpret_cast<RunJournal*>(mapped.data());
    unmap_file(mapped);
  }
  return nullptr;
}

RunJournal::Process* RunJournal::add_process(const std::string& name) {
  const std::uint32_t index = process_count_++;
  if (index >= processes_.size()) return nullptr;
  Process& process = processes_[index];
  name.copy(process.name.data(), kLongestProcessName);
  process.pid = getpid();
  return &process;
}

std::uint32_t RunJournal::count_namesakes(const Process& process) const {
  return std::count_if(processes_.data(), &process, [&](const Process& earlier) {
    return earlier.pid != 0 && earlier.name == process.name;
  });
}

void RunJournal::add_choice(const Process* process, const Choice& choice) {
  if (process == nullptr || has_lost_choices_) {
    has_lost_choices_ = true;
    return;
  }
  const std::string record =
      fmt::format("{1}{0}{2}{0}{3}{0}{4}", kJournalSeparator, process - processes_.data(),
                  choice.source, choice.subject, choice.delay / 1ns);
  const std::uint64_t start = choice_bytes_.fetch_add(record.size() + 1);
  if (start < choices_.size() && record.size() < choices_.size() - start) {
    record.copy(&choices_[start], record.size());
  } else {
    has_lost_choices_ = true;
  }
}

RunJournal::Crash* RunJournal::add_crash(const Process& process) {
  const std::uint32_t index = crash_count_++;
  if (index >= crashes_.size()) return nullptr;
  crashes_[index].process = &process - processes_.data();
  return &crashes_[index];
}

std::span<const RunJournal::Process> RunJournal::processes() const {
  return std::span{processes_}.first(std::min<std::size_t>(process_count_, processes_.size()));
}

std::span<const RunJournal::Crash> RunJournal::crashes() const {
  return std::span{crashes_}.first(std::min<std::size_t>(crash_count_, crashes_.size()));
}

std::string RunJournal::name_of(std::uint32_t process) const {
  return process < processes_.size() ? escaped(text_within(processes_[process].name)) : "";
}

std::vector<Choice> RunJournal::choices() const {
  std::vector<std::string> names;
  for (std::uint32_t index = 0; index < processes().size(); ++index)
    names.push_back(name_of(index));

  const std::string_view written{choices_.data(),
                                 std::min<std::size_t>(choice_bytes_, choices_.size())};
  std::vector<Choice> made;
  for (const std::string_view record : split(written, '\0')) {
    const std::vector<std::string_view> fields = split(record, kJournalSeparator);
    if (fields.size() != 4) continue;
    const std::uint64_t process = parse_integer(fields[0]).value_or(names.size());
    if (process >= names.size()) continue;
    made.push_back({names[process], std::string{fields[1]}, std::string{fields[2]},
                    Duration(parse_integer(fields[3]).value_or(0))});
  }
  return made;
}

std::uint64_t RunJournal::activity() const {
  std::uint64_t sum = process_count_ + choice_bytes_;
  for (const Process& process : processes()) {
    sum += process.requests_posted + process.completions_polled;
  }
  return sum;
}

}  // namespace softhca::runtime
