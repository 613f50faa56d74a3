// softhca demo: runs the stock perftest programs on the device, over each link.
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>
#include <thread>

#include <fmt/format.h>

#include "cli/command.hpp"
#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/memory_file.hpp"
#include "os/clock.hpp"
#include "os/socket_tables.hpp"

namespace softhca::cli {
namespace {

enum class Figure { kLatency, kBandwidth, kMessageRate };

struct Measurement {
  const char* title;
  Figure figure;
  const char* program;
  const char* arguments;
  unsigned iterations;
};

constexpr Measurement kMeasurements[] = {
    {"WRITE latency, 8 B", Figure::kLatency, "ib_write_lat", "-s 8", 5000},
    {"SEND latency, 8 B", Figure::kLatency, "ib_send_lat", "-s 8", 5000},
    {"READ round trip, 8 B", Figure::kLatency, "ib_read_lat", "-s 8", 5000},
    {"Atomic round trip", Figure::kLatency, "ib_atomic_lat", "", 5000},
    {"WRITE rate, 8 B", Figure::kMessageRate, "ib_write_bw", "-s 8 -l 16", 800000},
    {"WRITE bandwidth, 64 KiB", Figure::kBandwidth, "ib_write_bw", "-s 65536", 24000},
    {"READ bandwidth, 64 KiB", Figure::kBandwidth, "ib_read_bw", "-s 65536", 24000},
    {"SEND bandwidth, 1 MiB", Figure::kBandwidth, "ib_send_bw", "-s 1048576", 1500},
};

constexpr auto kPatience = 60s;

/// A program whose output is collected. It does not outlive this object, or this process.
class Child {
 public:
  Child(const Words& program, const Environment& environment) {
    std::signal(SIGCHLD, SIG_DFL);  // If it came to us ignored, the exit status would be lost.
    pid_ = start_child([&]() -> int {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(output_.get(), STDOUT_FILENO);
      dup2(output_.get(), STDERR_FILENO);
      become_program(program, environment);
    });
  }

  ~Child() {
    if (status_) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// The exit status as a shell gives it, or nothing while the program runs.
  std::optional<int> poll_status() {
    if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = shell_status(status);
    }
    return status_;
  }

  /// What it has written so far, to standard output and standard error.
  std::string output() const { return output_.contents(); }

 private:
  MemoryFile output_{"output"};
  pid_t pid_ = -1;
  std::optional<int> status_;
};

/// A port for sockets of `type` that was free a moment ago.
std::uint16_t free_port(int type) {
  const int probe = socket(AF_INET, type | SOCK_CLOEXEC, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  const bool bound = bind(probe, generic, length) == 0 && getsockname(probe, generic, &length) == 0;
  close(probe);
  if (!bound) throw command_error("cannot get a port on 127.0.0.1; is lo up?");
  return ntohs(address.sin_port);
}

/// Connecting would tell too, but perftest would take us for its client.
bool is_listening(std::uint16_t tcp_port) {
  return std::ranges::any_of(sockets_at_port("tcp", tcp_port), &IpSocket::is_listening);
}

/// Returns when `done` holds, or patience runs out.
void wait_until(const std::function<bool()>& done) {
  const auto deadline = now() + kPatience;
  while (!done() && now() < deadline) std::this_thread::sleep_for(20ms);
}

std::string describe(std::string_view role, Child& child) {
  const auto status = child.poll_status();
  return fmt::format("\nThe {} {}. Its output:\n{}", role,
                     status ? fmt::format("exited with status {}", *status) : "did not finish",
                     child.output());
}

/// Runs a server and a client, and returns what the client printed.
std::string run_pair(const Measurement& measurement, const Environment& environment) {
  const std::uint16_t port = free_port(SOCK_STREAM);
  // -F lets perftest run on a processor whose frequency varies.
  const std::string command = fmt::format("{} {} -F -n {} -p {}", measurement.program,
                                          measurement.arguments, measurement.iterations, port);
  std::istringstream stream{command};
  Words words{std::istream_iterator<std::string>{stream}, {}};

  Child server{words, environment};
  wait_until([&] { return server.poll_status() || is_listening(port); });
  if (!is_listening(port)) {
    throw command_error("{} failed.{}", command, describe("server", server));
  }

  words.emplace_back("127.0.0.1");
  Child client{words, environment};
  const auto succeeded = [&] { return client.poll_status() == 0 && server.poll_status() == 0; };
  wait_until([&] {
    return succeeded() || client.poll_status().value_or(0) != 0 ||
           server.poll_status().value_or(0) != 0;
  });
  if (succeeded()) return client.output();
  throw command_error(
      "{}", command + " failed." + describe("server", server) + describe("client", client));
}

/// The leading columns of perftest's result, which is the first line of numbers below its heading.
std::array<double, 5> result_columns(const std::string& output) {
  std::istringstream lines{output.substr(std::min(output.find("#bytes"), output.size()))};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream numbers{line};
    std::array<double, 5> columns{};
    for (double& column : columns) numbers >> column;
    if (numbers) return columns;
  }
  throw command_error("perftest printed no result. Its output:\n{}", output);
}

std::string format_figure(Figure figure, const std::array<double, 5>& columns) {
  // Latency: bytes, iterations, least, greatest, median.
  // Bandwidth: bytes, iterations, peak MiB/s, mean MiB/s, millions of messages a second.
  if (figure == Figure::kLatency) return fmt::format("{:.2f} us  ", columns[4]);
  if (figure == Figure::kMessageRate) return fmt::format("{:.2f} M/s ", columns[4]);
  return fmt::format("{:.2f} GB/s", columns[3] * (1 << 20) / 1e9);
}

std::string measure(const Measurement& measurement, const char* link) {
  // A fabric and a port of our own keep us away from whatever else runs on this host.
  const Environment environment =
      device_environment({{"--link", link},
                          {"--netdev", "lo"},
                          {"--fabric", fmt::format("demo-{}", getpid())},
                          {"--port", std::to_string(free_port(SOCK_DGRAM))}});
  return format_figure(measurement.figure, result_columns(run_pair(measurement, environment)));
}

void print_row(std::string_view title, std::string_view command, std::string_view local,
               std::string_view udp) {
  std::string row = fmt::format("{:<25}{:<24}{:>14}{:>16}", title, command, local, udp);
  row.erase(row.find_last_not_of(' ') + 1);
  fmt::print("{}\n", row);
  std::fflush(stdout);
}

int show_demo(const Words& /*program*/) {
  for (const Measurement& measurement : kMeasurements) {
    if (find_program(measurement.program)) continue;
    throw Failure{ExitStatus::kProgramNotFound,
                  fmt::format("the demo needs {}, from the package perftest. On Debian or Ubuntu: "
                              "sudo apt-get install perftest",
                              measurement.program)};
  }

  fmt::print("Unmodified perftest programs on softhca0, between two processes on this host.\n\n");
  print_row("", "Program", "Shared memory", "RoCEv2 on UDP");
  for (const Measurement& measurement : kMeasurements) {
    const std::string local = measure(measurement, "local");
    const std::string udp = measure(measurement, "udp");
    print_row(measurement.title, fmt::format("{} {}", measurement.program, measurement.arguments),
              local, udp);
  }
  fmt::print(
      "\nLatencies are medians. To run one yourself, in two terminals:\n"
      "  softhca run -- ib_write_bw\n"
      "  softhca run -- ib_write_bw 127.0.0.1\n");
  return 0;
}

}  // namespace

Command add_demo_command(CLI::App& softhca) {
  return {.parser = softhca.add_subcommand(
              "demo", "Show the latency and bandwidth of stock programs on the device"),
          .execute = show_demo};
}

}  // namespace softhca::cli
