// The threads of a server.
#include "softhca/rtrs/server.hpp"

#include <condition_variable>

#include "rtrs/server_sessions.hpp"
#include "rtrs/thread.hpp"

namespace softhca::rtrs {

/// One thread at a time leads: it polls the paths and calls the handlers itself, so a quick request
/// never changes threads. If a handler blocks, an idle thread becomes the leader. One is always
/// kept out of the handlers, to answer heartbeats.
class ServerThreads {
 public:
  ServerThreads(ServerOptions options, HandlerFactory make_handler)
      : sessions_{std::move(options), std::move(make_handler)} {}

  ~ServerThreads() {
    {
      const Lock lock{mutex_};
      stopping_ = true;
    }
    sessions_.wake();
    standby_wanted_.notify_all();
    standby_called_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void start() {
    for (unsigned self = 0; self <= sessions_.options().threads; ++self) {
      threads_.push_back(start_thread("rtrs-server", [this, self] { work(self); }));
    }
  }

  template <typename Question>
  auto ask(Question question) {
    const Lock lock{mutex_};
    return std::invoke(question, sessions_);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void work(unsigned self) {
    const std::function<void()> about_to_block = [this, self] { step_down(self); };
    Lock lock{mutex_};
    while (stand_by(lock)) {
      leader_ = self;
      leader_is_in_handler_ = false;
      lead(lock, self, about_to_block);
      // Others may have had to wait for a thread.
      while (!stopping_) {
        sessions_.flush();
        const auto job = sessions_.take_job();
        if (!job) break;
        run(lock, *job, about_to_block);
      }
    }
  }

  /// Returns when this thread should lead, or with false when the server stops.
  bool stand_by(Lock& lock) {
    constexpr auto kLongestQuickCall = std::chrono::milliseconds{4};

    standby_wanted_.wait(lock, [this] { return stopping_ || !has_standby_; });
    has_standby_ = true;
    while (!stopping_ && leader_) {
      const std::uint64_t calls_before = leader_calls_;
      standby_called_.wait_for(lock, kLongestQuickCall, [this] { return stopping_ || !leader_; });
      if (stopping_ || !leader_ || leader_calls_ != calls_before) continue;
      if (leader_is_in_handler_) break;
      standby_is_asleep_ = true;
      standby_called_.wait(lock, [this] { return stopping_ || !standby_is_asleep_; });
    }
    has_standby_ = false;
    standby_wanted_.notify_one();
    return !stopping_;
  }

  void lead(Lock& lock, unsigned self, const std::function<void()>& about_to_block) {
    // Responses leave in batches, but not so late that the client runs out of work.
    // The limit in bytes lets several full chunks share a send and a look at the reactor.
    constexpr unsigned kBatchRequests = 16;
    constexpr std::size_t kBatchBytes = std::size_t{512} * 1024;

    while (!stopping_) {
      std::size_t bytes = 0;
      for (unsigned count = 0; count < kBatchRequests && bytes < kBatchBytes && may_run();
           ++count) {
        const auto job = sessions_.take_job();
        if (!job) break;
        bytes += job->data_size;
        ++leader_calls_;
        leader_is_in_handler_ = true;
        if (standby_is_asleep_) standby_called_.notify_one();
        standby_is_asleep_ = false;
        run(lock, *job, about_to_block);
        if (leader_ != self) return;
        leader_is_in_handler_ = false;
      }
      sessions_.flush();
      sessions_.turn(lock, !may_run());
    }
  }

  bool may_run() const { return sessions_.has_job() && running_ < sessions_.options().threads; }

  void step_down(unsigned self) {
    const Lock lock{mutex_};
    if (leader_ != self) return;
    leader_.reset();
    standby_called_.notify_one();
  }

  void run(Lock& lock, Job job, const std::function<void()>& about_to_block) {
    Handler& handler = *job.path->session().handler;
    const MutableBytes chunk = job.path->chunk(job.chunk);
    ++running_;
    lock.unlock();

    std::array<std::uint8_t, kServerHeaderSize> copy;
    const MutableBytes message = std::span{copy}.first(job.header.message_size);
    std::ranges::copy(chunk.subspan(job.data_size, message.size()), message.begin());
    try {
      job.error = handler.handle(
          {job.header.direction, message, chunk.first(job.data_size), about_to_block});
    } catch (...) {
      job.error = EIO;
    }

    lock.lock();
    --running_;
    sessions_.finish(job);
  }

  std::mutex mutex_;
  ServerSessions sessions_;
  bool stopping_ = false;
  unsigned running_ = 0;

  std::optional<unsigned> leader_;
  bool leader_is_in_handler_ = false;
  std::uint64_t leader_calls_ = 0;

  /// The standby is the idle thread that watches the leader. It sleeps while no requests come.
  bool has_standby_ = false;
  bool standby_is_asleep_ = false;
  std::condition_variable standby_wanted_;
  std::condition_variable standby_called_;

  std::vector<std::thread> threads_;
};

Server::Server(ServerOptions options, HandlerFactory make_handler)
    : threads_{std::make_unique<ServerThreads>(std::move(options), std::move(make_handler))} {
  threads_->start();
}

Server::~Server() = default;

std::vector<Address> Server::addresses() const { return threads_->ask(&ServerSessions::addresses); }

std::vector<SessionStatus> Server::sessions() const {
  return threads_->ask(&ServerSessions::status);
}

}  // namespace softhca::rtrs
