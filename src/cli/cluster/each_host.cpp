#include "cli/cluster/each_host.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include <fmt/format.h>

#include "cli/cluster/hosts.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/held_signals.hpp"
#include "cli/launch/process_tree.hpp"
#include "os/clock.hpp"
#include "os/files.hpp"

namespace softhca::cli {
namespace {

/// From SIGTERM to the end of the cluster, for the hosts that have not failed.
constexpr Duration kTimeToLeave = 2s;

/// Copies what a host writes to one of our own streams, in whole lines.
class LabelledStream {
 public:
  LabelledStream(std::uint32_t host, int destination)
      : label_{host_name(host) + ": "}, destination_{destination} {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw system_call_error("make a pipe");
    source_ = Descriptor{ends[0]};
    hosts_end_ = Descriptor{ends[1], Descriptor::InChild::kKept};
  }

  int source() const { return source_.get(); }
  void attach_in_child() const { dup2(hosts_end_.get(), destination_); }
  void close_hosts_end() { hosts_end_ = {}; }

  /// Call when source() is readable.
  void copy_some() { copy(kUsualPipeSize); }

  /// Takes only what is there now, since a program in the background may write for ever.
  void copy_waiting() {
    int waiting = 0;
    if (source_ && ioctl(source(), FIONREAD, &waiting) == 0 && waiting > 0) copy(waiting);
    end_line();
  }

 private:
  static constexpr std::size_t kUsualPipeSize = 64 << 10;
  static constexpr std::size_t kLongestLine = 1 << 20;

  void copy(std::size_t most) {
    const std::size_t before = pending_.size();
    pending_.resize(before + most);
    const ssize_t size = read(source(), &pending_[before], most);
    pending_.resize(before + std::max<ssize_t>(size, 0));

    std::string lines;
    std::size_t start = 0;
    for (std::size_t end = pending_.find('\n', before); end != std::string::npos;
         end = pending_.find('\n', start)) {
      lines.append(label_).append(pending_, start, end + 1 - start);
      start = end + 1;
    }
    pending_.erase(0, start);
    // If nobody reads our output any more, the program learns it as it would without us.
    const bool has_ended = !write_all(destination_, lines) || size <= 0;
    if (has_ended || pending_.size() >= kLongestLine) end_line();
    if (has_ended) source_ = {};
  }

  void end_line() {
    if (!pending_.empty()) write_all(destination_, label_ + pending_ + '\n');
    pending_.clear();
  }

  std::string label_;
  int destination_;
  Descriptor source_;
  Descriptor hosts_end_;
  std::string pending_;
};

/// What torch.distributed reads.
Environment rank_variables(std::uint32_t host, std::uint32_t hosts) {
  const std::string port = inherited("MASTER_PORT");
  return {{"MASTER_ADDR", host_name(0)},
          {"MASTER_PORT", port.empty() ? "29500" : port},
          {"RANK", std::to_string(host)},
          {"WORLD_SIZE", std::to_string(hosts)},
          {"LOCAL_RANK", "0"},
          {"LOCAL_WORLD_SIZE", "1"}};
}

/// Parents come first, so that a shell does not go on to its next command. Process groups would not
/// do instead, since they would take the programs away from the terminal.
void signal_descendants(int signal) {
  for (const pid_t process : descendants_of(getpid())) kill(process, signal);
}

class EachHost {
 public:
  void start(std::uint32_t host, std::uint32_t hosts, const std::vector<std::string>& command) {
    std::array pair{LabelledStream{host, STDOUT_FILENO}, LabelledStream{host, STDERR_FILENO}};
    const pid_t child = start_child([&]() -> int {
      for (const LabelledStream& stream : pair) stream.attach_in_child();
      if (host != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      enter_host(host);
      signals_.release_in_child();
      become_program(command, rank_variables(host, hosts));
    });
    running_[child] = host;
    for (LabelledStream& stream : pair) {
      stream.close_hosts_end();
      streams_.push_back(std::move(stream));
    }
  }

  int finish() {
    while ((status_ == 0 ? !running_.empty() : has_children_) && now() < deadline_) wait_once();
    for (LabelledStream& stream : streams_) stream.copy_waiting();
    if (!failure_.empty()) fmt::print(stderr, "softhca: {}\n", failure_);
    return status_;
  }

 private:
  void wait_once() {
    std::vector<pollfd> waits{{.fd = signals_.descriptor(), .events = POLLIN}};
    for (const LabelledStream& stream : streams_) {
      waits.push_back({.fd = stream.source(), .events = POLLIN});
    }
    const auto patience = deadline_ == kNever ? -1 : std::max(deadline_ - now(), 0ns) / 1ms + 1;
    if (poll(waits.data(), waits.size(), static_cast<int>(patience)) <= 0) return;
    for (std::size_t index = 0; index < streams_.size(); ++index) {
      if (waits[index + 1].revents != 0) streams_[index].copy_some();
    }
    if (waits.front().revents == 0) return;
    if (const int signal = signals_.take_one_to_relay()) signal_all(signal);
    reap();
  }

  void signal_all(int signal) const {
    for (const auto& [child, host] : running_) kill(child, signal);
  }

  void reap() {
    int status = 0;
    pid_t child = 0;
    while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
      const auto ended = running_.extract(child);
      if (ended.empty() || status == 0 || status_ != 0) continue;
      status_ = shell_status(status);
      failure_ = WIFSIGNALED(status) ? fmt::format("the command on {} was ended by signal {} ({})",
                                                   host_name(ended.mapped()), WTERMSIG(status),
                                                   strsignal(WTERMSIG(status)))
                                     : fmt::format("the command on {} exited with status {}",
                                                   host_name(ended.mapped()), status_);
      signal_descendants(SIGTERM);
      deadline_ = now() + kTimeToLeave;
    }
    has_children_ = child == 0;
  }

  HeldSignals signals_;
  std::map<pid_t, std::uint32_t> running_;
  std::vector<LabelledStream> streams_;
  /// Those of `running_`, and the programs that they have left behind.
  bool has_children_ = true;
  int status_ = 0;
  std::string failure_;
  Instant deadline_ = kNever;
};

}  // namespace

int run_on_each_host(std::uint32_t hosts, const std::vector<std::string>& command,
                     const Environment& environment) {
  // One message will do for a command that no host can run.
  if (const auto file = find_program(command.front()); !file) {
    throw cannot_run(command.front(), file.error().error);
  }
  add_to_own_environment(environment);
  // A program whose wrapper script has ended becomes our child, so that we can wait for it.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  EachHost each;
  for (std::uint32_t host = 0; host < hosts; ++host) each.start(host, hosts, command);
  return each.finish();
}

}  // namespace softhca::cli
