// Runs seeds in a child process, so that a crash or an endless loop is reported like any failure.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "torture/coverage.hpp"
#include "torture/run.hpp"

namespace softhca::torture {
namespace {

/// Of processor time for one seed, which is thousands of times what it needs.
constexpr time_t kMostSeconds = 30;

struct Options {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  bool traces = false;
  bool wants_coverage = false;
  int most_failures = 10;
};

bool parse_seeds(std::string_view text, Options& options) {
  const auto parse = [](std::string_view digits, std::uint64_t& number) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    return error == std::errc{} && end == digits.end();
  };
  const std::size_t dash = text.find('-');
  return parse(text.substr(0, dash), options.first) && parse(text.substr(dash + 1), options.last) &&
         options.first <= options.last && options.last != UINT64_MAX;
}

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  if (argc < 2 || !parse_seeds(argv[1], options)) return std::nullopt;
  for (int i = 2; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--trace") {
      options.traces = true;
    } else if (word == "--coverage") {
      options.wants_coverage = true;
    } else if (word == "--stop") {
      options.most_failures = 1;
    } else {
      return std::nullopt;
    }
  }
  return options;
}

/// Goes on from `seed`, which it keeps up to date.
int run_seeds(const Options& options, std::uint64_t& seed) {
  for (; seed <= options.last; ++seed) {
    const itimerval limit{.it_value = {.tv_sec = kMostSeconds}};
    setitimer(ITIMER_VIRTUAL, &limit, nullptr);
    run_seed(seed, options.traces);
  }
  return !options.wants_coverage || report_coverage() ? EXIT_SUCCESS : EXIT_FAILURE;
}

int supervise(const Options& options, const char* program) {
  void* page = mmap(nullptr, sizeof options.first, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return std::perror("mmap"), EXIT_FAILURE;
  std::uint64_t& seed = *static_cast<std::uint64_t*>(page);

  int failures = 0;
  for (seed = options.first; seed <= options.last && failures < options.most_failures; ++seed) {
    const pid_t child = fork();
    if (child == 0) return run_seeds(options, seed);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) return std::perror("fork"), EXIT_FAILURE;
    if (status == 0) break;

    ++failures;
    if (WIFSIGNALED(status)) {
      std::puts(WTERMSIG(status) == SIGVTALRM ? "an endless loop" : strsignal(WTERMSIG(status)));
    }
    // Leaks and gaps in the coverage are found at the end, and belong to no one seed.
    if (seed > options.last) break;
    std::puts(fmt::format("  replay: {} {} --trace", program, seed).c_str());
  }
  const std::uint64_t count = std::min(seed, options.last + 1) - options.first;
  std::puts(fmt::format("{} seeds, {} failed", count, failures).c_str());
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace softhca::torture

int main(int argc, char** argv) try {
  using namespace softhca::torture;
  std::optional<Options> options = parse_options(argc, argv);
  if (!options) {
    std::fprintf(stderr, "usage: %s SEED|FIRST-LAST [--trace] [--coverage] [--stop]\n", argv[0]);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // Each seed would otherwise get its memory from the kernel afresh, at more cost than the rest.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  // A replay stays in this process, where a debugger is.
  if (options->traces) return run_seeds(*options, options->first);
  return supervise(*options, argv[0]);
} catch (const std::exception& error) {
  std::printf("an exception: %s\n", error.what());
  return EXIT_FAILURE;
}
