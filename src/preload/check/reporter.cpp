#include "preload/check/reporter.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <cstring>

#include <fmt/format.h>

#include "core/base/json.hpp"
#include "core/base/words.hpp"
#include "os/files.hpp"
#include "runtime/observe/quirks.hpp"

namespace softhca::check {
namespace {

constexpr int kJsonVersion = 1;
constexpr unsigned kMostPrintedPerCheck = 10;
constexpr std::size_t kWidthOfReasons = 92;

std::string place_of(const Frame& frame) {
  if (frame.line != 0) return escaped(fmt::format("{}:{}", frame.file, frame.line));
  const std::string module = frame.module.substr(frame.module.rfind('/') + 1);
  return escaped(frame.offset != 0 ? fmt::format("{}+{:#x}", module, frame.offset) : module);
}

/// Not in softhca, and not one of the inline functions in the verbs header.
bool is_the_programs(const Frame& frame) {
  return frame.offset != 0 && !frame.file.ends_with("infiniband/verbs.h");
}

/// Such a cache leaves freed memory registered on purpose, and watches for unmapping itself.
bool is_in_registration_cache(const Frame& frame) {
  return frame.function.starts_with("ucs_rcache_") || frame.function.starts_with("ofi_mr_cache_") ||
         frame.function.starts_with("mca_rcache_");
}

}  // namespace

Reporter::Reporter(const Settings& settings) : log_{settings}, json_file_{settings.check_json} {
  if (settings.suppressions.empty()) return;
  if (auto read = Suppressions::read(settings.suppressions)) {
    suppressions_ = std::move(*read);
  } else {
    log_.notice("nothing is suppressed: " + read.error());
  }
}

void Reporter::report(const Finding& finding) {
  const CheckEntry& entry = entry_of(finding.check);
  std::vector<Located> traces;
  std::vector<Frame> all_frames;
  for (const auto& [role, stack] : finding.traces) {
    if (stack == nullptr) continue;
    traces.push_back({role, symbolizer_.frames_of(*stack)});
    std::ranges::copy(traces.back().frames, std::back_inserter(all_frames));
  }
  const bool is_deliberate =
      (finding.check == Check::kMemoryReleased || finding.check == Check::kReleasedMemoryUsed) &&
      std::ranges::any_of(traces.back().frames, is_in_registration_cache);
  if (is_deliberate) trace_quirk(log_, runtime::Quirk::kRegistrationCache);
  if (is_deliberate || suppressions_.line_that_covers(entry.name, all_frames)) {
    return log_.trace(fmt::format("suppressed {}: {}", entry.name, finding.what));
  }
  if (const auto line = suppressions_.line_that_covers(entry.name, all_frames, FNM_CASEFOLD)) {
    log_.notice(fmt::format(
        "line {} of the suppressions misses the next finding only by its letter case", *line));
  }
  if (entry.severity != Severity::kNote) tally(finding, all_frames);
  if (!json_file_.empty()) write_json(finding, traces);
  print(finding, traces);
}

void Reporter::print(const Finding& finding, std::span<const Located> traces) {
  const CheckEntry& entry = entry_of(finding.check);
  ++counts_[finding.check];
  if (counts_[finding.check] > kMostPrintedPerCheck) {
    return log_.notice(fmt::format("{} has more to say; --check-json records it all", entry.name));
  }

  std::string text = fmt::format("{}: {}: {}", name_of(entry.severity), entry.name, finding.what);
  if (entry.severity == Severity::kNote) {
    if (!traces.empty()) {
      const auto caller = std::ranges::find_if(traces.front().frames, is_the_programs);
      if (caller != traces.front().frames.end()) text += fmt::format(" ({})", place_of(*caller));
    }
    return log_.tell(text);
  }
  text += "\n  why: " + wrap_words(entry.why, kWidthOfReasons, "       ");
  for (const auto& [role, frames] : traces) {
    text += fmt::format("\n  {} at:", role);
    for (int depth = 0; const Frame& frame : frames) {
      text += fmt::format("\n    #{} {} {}", depth++,
                          frame.function.empty() ? "??" : escaped(frame.function), place_of(frame));
    }
  }
  log_.tell(text);
}

void Reporter::write_json(const Finding& finding, std::span<const Located> traces) {
  Json stacks = Json::array();
  for (const auto& [role, frames] : traces) {
    Json listed = Json::array();
    for (const Frame& frame : frames) {
      Json& object = listed.emplace_back(Json::object());
      if (!frame.function.empty()) object["function"] = frame.function;
      if (frame.line != 0) object.update({{"file", frame.file}, {"line", frame.line}});
      object.update({{"module", frame.module}, {"offset", frame.offset}});
    }
    stacks.push_back({{"role", role}, {"frames", listed}});
  }

  const CheckEntry& entry = entry_of(finding.check);
  const Json object{
      {"version", kJsonVersion}, {"check", entry.name}, {"severity", name_of(entry.severity)},
      {"what", finding.what},    {"why", entry.why},    {"program", program_invocation_short_name},
      {"pid", getpid()},         {"stacks", stacks}};
  if (const int error = append_to_file(json_file_, json_line(object) + '\n', O_CREAT)) {
    log_.notice(fmt::format("cannot write to {}: {}", escaped(json_file_), std::strerror(error)));
  }
}

void Reporter::tally(const Finding& finding, std::span<const Frame> frames) {
  std::string line{entry_of(finding.check).name};
  if (const auto frame = std::ranges::find_if(frames, is_the_programs); frame != frames.end()) {
    line += " at " + place_of(*frame);
  }
  const auto added = tally_.add(line);
  if (added) return;
  has_untallied_findings_ = true;
  if (tally_.is_kept()) log_.notice("softhca run cannot be told of findings: " + added.error());
}

}  // namespace softhca::check
