// The nbdkit plugin. `softhca block map` becomes nbdkit with it, and it also works on its own.
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
#include <nbdkit-plugin.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>

#include "block/mapped_disk.hpp"
#include "block/report.hpp"
#include "core/base/words.hpp"
#include "rtrs/thread.hpp"

namespace softhca::block {
namespace {

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGQUIT, SIGHUP};

sem_t signalled;
sem_t dismissed;
std::array<struct sigaction, NSIG> earlier_actions;

void on_ending_signal(int number) {
  const int saved_errno = errno;
  sem_post(&signalled);
  earlier_actions[number].sa_handler(number);
  errno = saved_errno;
}

/// Makes a signal end the process soon. nbdkit by itself waits until its last client has left.
///
/// The handlers that are installed still run. If this object outlives a signal by a second, it
/// calls `clean_up` and exits with status 0. There can be only one.
class SignalWatch {
 public:
  explicit SignalWatch(std::function<void()> clean_up) {
    sem_init(&signalled, 0, 0);
    sem_init(&dismissed, 0, 0);
    thread_ = rtrs::start_thread("block-ending", [clean_up = std::move(clean_up)] {
      while (sem_wait(&signalled) != 0) {
      }
      timespec deadline{};
      clock_gettime(CLOCK_REALTIME, &deadline);
      ++deadline.tv_sec;
      if (sem_timedwait(&dismissed, &deadline) == 0) return;
      clean_up();
      _exit(0);
    });

    for (const int number : kEndingSignals) {
      sigaction(number, nullptr, &earlier_actions[number]);
      struct sigaction action = earlier_actions[number];
      if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) continue;
      action.sa_handler = on_ending_signal;
      sigaction(number, &action, nullptr);
    }
  }

  ~SignalWatch() {
    for (const int number : kEndingSignals) sigaction(number, &earlier_actions[number], nullptr);
    sem_post(&dismissed);
    sem_post(&signalled);
    thread_.join();
  }

 private:
  std::thread thread_;
};

struct PluginState {
  MapSettings settings;
  std::optional<MappedDisk> mapping;
  std::optional<SignalWatch> signals;

  /// Only the launcher names the socket. It also keeps nbdkit from forking.
  bool has_launcher() const { return !settings.nbd_socket.empty(); }
};

/// It is never destroyed at exit, when nbdkit's threads might still use it.
PluginState& state() {
  static auto* const instance = new PluginState;
  return *instance;
}

MappedDisk& mapping() { return *state().mapping; }

void complain(const std::string& line) {
  if (state().has_launcher()) {
    report(line);
  } else {
    nbdkit_error("%s", line.c_str());
  }
}

/// Runs a step of the start-up.
template <typename Step>
int starting(Step step) {
  try {
    step();
    return 0;
  } catch (const std::exception& error) {
    complain(error.what());
    return -1;
  }
}

/// Runs a request, which returns 0 or an errno.
template <typename Request>
int serving(const char* what, Request request) {
  int error = ENOMEM;
  try {
    error = request();
  } catch (const std::exception& failure) {
    nbdkit_error("%s", failure.what());
  }
  if (error == 0) return 0;
  if (error == ETIMEDOUT) {
    nbdkit_error("%s: every path to the server is down", what);
  } else if (error == ESTALE) {
    nbdkit_error("%s: the mapping has stopped: %s", what, mapping().disk().stop_reason().c_str());
  } else {
    errno = error;
    nbdkit_error("%s: %m", what);
  }
  // NBD has few errors. nbdkit would report any other as EINVAL, and so blame the client.
  constexpr int kKnown[] = {EPERM, EROFS, ENOMEM, ENOSPC, EDQUOT, EFBIG, EINVAL, EOPNOTSUPP};
  nbdkit_set_error(std::ranges::find(kKnown, error) != std::end(kKnown) ? error : EIO);
  return -1;
}

/// `flags` are nbdkit's.
int serve_change(const char* what, Change change, std::uint32_t flags) {
  if ((flags & NBDKIT_FLAG_FUA) != 0) change.flags |= Io::kFua;
  return serving(what, [&] { return mapping().apply(change); });
}

/// nbdkit tells a plugin of -r only as a client connects. So in an nbdkit of the user's own, the
/// disk is read-only until the first client comes that may write.
void start_mapping() {
  MapSettings settings = state().settings;
  if (!state().has_launcher()) settings.mode = AccessMode::kReadOnly;
  state().mapping.emplace(std::move(settings), complain);
}

void* open_connection(int read_only) {
  const auto become_writer = [] { mapping().disk().become_writer(state().settings.mode); };
  return read_only != 0 || starting(become_writer) == 0 ? &state() : nullptr;
}

int get_ready() {
  return starting([] {
    state().settings.transport.log = report_news;
    start_mapping();
    // Failures must show before nbdkit goes into the background, but threads would not follow it.
    if (!state().has_launcher()) state().mapping.reset();
  });
}

void end_mapping() {
  const bool is_flushed = mapping().disk().close();
  if (!is_flushed) {
    complain("the mapping of " + quote_word(state().settings.disk) +
             " has ended with writes that could not be flushed; they may be lost");
  }
  if (!state().has_launcher()) return;
  unlink(state().settings.nbd_socket.c_str());
  if (!is_flushed) _exit(1);  // nbdkit gives a plugin no say in its exit status.
}

int after_fork() {
  return starting([] {
    if (!state().has_launcher()) return start_mapping();
    state().signals.emplace(end_mapping);
    report_news(quote_word(state().settings.disk) + " (" + std::to_string(mapping().disk().size()) +
                " bytes, " + std::string{name_of(state().settings.mode)} + ") is ready at " +
                quote_word(state().settings.nbd_socket));
  });
}

void cleanup() {
  state().signals.reset();
  if (state().mapping) end_mapping();
  state().mapping.reset();
}

nbdkit_plugin describe_plugin() {
  nbdkit_plugin plugin{};
  plugin.name = "softhca";
  plugin.longname = "softhca RNBD client";
  plugin.version = SOFTHCA_VERSION;
  plugin.description = "A disk on an RNBD server, reached over RDMA by one or more paths";
  plugin.config_help =
      "name=DISK path=[SRC,]DST ...\n"
      "The other options of 'softhca block map' work too, without their dashes.";
  plugin.magic_config_key = "name";

  plugin.config = [](const char* key, const char* value) {
    return starting([=] { accepted(apply(state().settings, key, value)); });
  };
  plugin.config_complete = [] { return starting([] { accepted(check(state().settings)); }); };
  plugin.get_ready = get_ready;
  plugin.after_fork = after_fork;
  plugin.cleanup = cleanup;

  plugin.open = open_connection;
  plugin.get_size = [](void*) { return static_cast<std::int64_t>(mapping().disk().size()); };
  plugin.can_write = [](void*) -> int { return state().settings.mode != AccessMode::kReadOnly; };
  plugin.can_trim = [](void*) -> int { return mapping().disk().can_discard(); };
  plugin.can_zero = [](void*) -> int { return mapping().disk().can_write_zeroes(); };
  plugin.can_fua = [](void*) { return NBDKIT_FUA_NATIVE; };
  plugin.can_multi_conn = [](void*) { return 1; };  // All connections share one mapping.
  plugin.block_size = [](void*, std::uint32_t* least, std::uint32_t* best, std::uint32_t* most) {
    *least = 1;
    *best = std::max(mapping().disk().block_size(), 4096U);
    *most = 32U << 20;
    return 0;
  };

  using std::uint32_t, std::uint64_t;
  plugin.pread = [](void*, void* data, uint32_t count, uint64_t offset, uint32_t /*flags*/) {
    const rtrs::MutableBytes bytes{static_cast<std::uint8_t*>(data), count};
    return serving("read", [=] { return mapping().read(bytes, offset); });
  };
  plugin.pwrite = [](void*, const void* data, uint32_t count, uint64_t offset, uint32_t flags) {
    const rtrs::Bytes bytes{static_cast<const std::uint8_t*>(data), count};
    return serve_change("write", {Operation::kWrite, offset, count, 0, bytes}, flags);
  };
  plugin.flush = [](void*, uint32_t /*flags*/) {
    return serving("flush", [] { return mapping().disk().flush(); });
  };
  plugin.trim = [](void*, uint32_t count, uint64_t offset, uint32_t flags) {
    return serve_change("trim", {Operation::kDiscard, offset, count}, flags);
  };
  plugin.zero = [](void*, uint32_t count, uint64_t offset, uint32_t flags) {
    const uint32_t keeps_space = (flags & NBDKIT_FLAG_MAY_TRIM) != 0 ? 0 : Io::kNoUnmap;
    return serve_change("zero", {Operation::kWriteZeroes, offset, count, keeps_space}, flags);
  };
  return plugin;
}

nbdkit_plugin description = describe_plugin();

}  // namespace
}  // namespace softhca::block

NBDKIT_REGISTER_PLUGIN(softhca::block::description)
