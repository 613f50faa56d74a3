#include "runtime/observe/process_name.hpp"

#include <cerrno>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/chooser.hpp"
#include "core/base/cluster_variables.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "os/files.hpp"
#include "os/fork.hpp"
#include "runtime/observe/mpi_rank.hpp"

namespace softhca::runtime {
namespace {

/// Folders, temporary files, ports and process ids differ between runs that are otherwise alike.
std::string lasting_part_of(std::string_view word) {
  constexpr std::size_t kShortestPassingNumber = 4;
  constexpr std::string_view kDigits = "0123456789";
  word.remove_prefix(word.rfind('/') + 1);
  if (word.starts_with("tmp")) return "*";
  std::string kept;
  while (!word.empty()) {
    const std::size_t digits = std::min(word.find_first_not_of(kDigits), word.size());
    const std::size_t length = std::max<std::size_t>(digits, 1);
    kept += digits >= kShortestPassingNumber ? "*" : word.substr(0, length);
    word.remove_prefix(length);
  }
  return kept;
}

std::string lasting_command_line() {
  constexpr std::size_t kLongest = 100;
  const std::string words = read_file("/proc/self/cmdline").value_or(program_invocation_short_name);
  std::vector<std::string> kept;
  for (const std::string_view word : split(words, '\0')) kept.push_back(lasting_part_of(word));
  std::string line = escaped(fmt::format("{}", fmt::join(kept, " ")));
  if (line.size() <= kLongest) return line;
  // The rest still counts, since the word that tells a server from its client often comes last.
  std::size_t cut = kLongest;
  while (cut > 0 && (line[cut] & 0xc0) == 0x80) --cut;
  return fmt::format("{}...{:06x}", line.substr(0, cut), digest_of(line) & 0xffffff);
}

}  // namespace

std::string process_name() {
  std::string name = lasting_command_line();
  // torch.distributed has a variable of its own.
  std::optional<std::uint64_t> rank = number_in_variable("RANK");
  if (!rank) rank = mpi_rank();
  if (rank) name += fmt::format(" (rank {})", *rank);
  if (const auto lineage = fork_lineage(); !lineage.empty()) {
    name += fmt::format(" (child {})", fmt::join(lineage, "."));
  }
  if (const auto host = number_in_variable(kHostVariable)) name += fmt::format(" on host{}", *host);
  return name.substr(0, kLongestProcessName);
}

}  // namespace softhca::runtime
