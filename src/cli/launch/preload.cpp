#include "cli/launch/preload.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/failure.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLibraryName = "libsofthca.so";
constexpr std::string_view kHooksName = "libsofthca-check.so";
constexpr std::string_view kPreloadSeparators = " :";

/// The dynamic loader splits LD_PRELOAD at spaces and colons, expands words such as $LIB, and has
/// no way to escape any of them.
bool can_be_preloaded(const fs::path& path) {
  return path.is_absolute() && path.native().find_first_of(" :$") == std::string::npos;
}

/// Programs will run code from this directory, so nobody else may be able to change it.
bool make_own_directory(const fs::path& directory) {
  mkdir(directory.c_str(), 0755);
  struct stat status{};
  return lstat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// A symbolic link to `library` whose path the loader can take. It outlives us, as the program and
/// its children need it, and every run from the same installation shares it.
fs::path link_to(const fs::path& library) {
  const char* const parents[] = {std::getenv("XDG_RUNTIME_DIR"), std::getenv("TMPDIR"), "/tmp"};
  for (const char* parent : parents) {
    if (parent == nullptr || !can_be_preloaded(parent)) continue;
    const fs::path directory = fs::path{parent} / fmt::format("softhca-preload-{}", geteuid());
    if (!make_own_directory(directory)) continue;

    fs::path link =
        directory / fmt::format("{:x}-{}", fs::hash_value(library), library.filename().native());
    std::error_code ignored;  // The link may be there already. What counts is where it leads.
    fs::create_symlink(library, link, ignored);
    if (fs::read_symlink(link, ignored) == library) return link;
  }
  throw Failure{ExitStatus::kBrokenInstallation,
                fmt::format("LD_PRELOAD cannot hold the space, colon or dollar sign in {}, and "
                            "there is nowhere to put a link to it; set TMPDIR or move softhca",
                            quote_word(library.native()))};
}

std::vector<std::string> split_preload_list(std::string_view list) {
  std::vector<std::string> entries;
  while (!list.empty()) {
    const std::size_t length = std::min(list.find_first_of(kPreloadSeparators), list.size());
    if (length > 0) entries.emplace_back(list.substr(0, length));
    list.remove_prefix(std::min(length + 1, list.size()));
  }
  return entries;
}

bool is_ours(const std::string& entry) {
  return entry.ends_with(kLibraryName) || entry.ends_with(kHooksName);
}

fs::path preloadable(std::string_view name) {
  const fs::path library = installed_file(name);
  return can_be_preloaded(library) ? library : link_to(library);
}

}  // namespace

std::string installed_file(std::string_view name) {
  const fs::path launcher = fs::read_symlink("/proc/self/exe");
  const fs::path file =
      (launcher.parent_path() / SOFTHCA_LIBRARY_FROM_LAUNCHER / name).lexically_normal();
  if (access(file.c_str(), R_OK) != 0) {
    const char* const reason = std::strerror(errno);
    throw Failure{ExitStatus::kBrokenInstallation,
                  fmt::format("cannot read {}: {}; the launcher and its files must be installed "
                              "and moved together",
                              quote_word(file.native()), reason)};
  }
  return file;
}

std::optional<std::string> suppressions_file(std::string_view name) try {
  return preloadable(fmt::format("softhca/{}", name));
} catch (const Failure&) {
  return std::nullopt;
}

std::string preload_list(std::string_view existing, bool checks) {
  std::vector<std::string> entries = split_preload_list(existing);
  std::erase_if(entries, [](const std::string& entry) { return entry.ends_with(kHooksName); });
  const auto first_copy = std::ranges::find_if(entries, is_ours);
  const auto position = first_copy == entries.end() ? 0 : first_copy - entries.begin();
  std::erase_if(entries, is_ours);
  entries.insert(entries.begin() + position, preloadable(kLibraryName));
  if (checks) entries.insert(entries.begin(), preloadable(kHooksName));
  return fmt::format("{}", fmt::join(entries, ":"));
}

std::string preload_list_without_device(std::string_view existing) {
  std::vector<std::string> entries = split_preload_list(existing);
  std::erase_if(entries, is_ours);
  return fmt::format("{}", fmt::join(entries, ":"));
}

}  // namespace softhca::cli
