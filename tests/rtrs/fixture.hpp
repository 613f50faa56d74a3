// A server whose handler a test can steer, and clients of it. All run in this process.
#pragma once

#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>

#include <gtest/gtest.h>

#include "softhca/rtrs/client.hpp"
#include "softhca/rtrs/server.hpp"

namespace softhca::rtrs {

using namespace std::chrono_literals;

/// The first byte of a message says what the handler does; the second is an argument.
enum Order : std::uint8_t {
  kStore,  ///< A write replaces the stored bytes, and a read fetches them.
  kFill,   ///< A read gets the argument in every byte; a write must have it there.
  kFail,   ///< The argument is the errno.
  kThrow,  ///< The argument is thrown.
  kStall,  ///< As kStore, once the test lets it go on.
};

template <typename Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

class Rtrs : public ::testing::Test {
 protected:
  Rtrs() {
    // Long enough that no load on the machine looks like a dead path.
    server_options.heartbeat = client_options.heartbeat = {20ms, 30s};
    server_options.listen = {Address::parse("0.0.0.0", 0)};
    client_options.session_name = "test";
    client_options.reconnect_delay = 10ms;
  }
  ~Rtrs() override { is_stalling = false; }

  void start_server() {
    server.emplace(server_options,
                   [this](const std::string&) { return std::make_unique<Steered>(*this); });
    server_options.listen = server->addresses();  // A restart keeps the port.
  }

  /// `number` is 0 or 1. On a real adapter, set RTRS_TEST_ADDRESS_0 and _1 to two of its addresses.
  Route route(int number) const {
    const char* const chosen = std::getenv(("RTRS_TEST_ADDRESS_" + std::to_string(number)).c_str());
    const auto host = Address::parse(chosen ? chosen : number == 0 ? "127.0.0.1" : "127.0.0.2", 0);
    return {host, host.with_port(server_options.listen[0].port())};
  }

  Client& connect(int path_count) {
    if (!server) start_server();
    for (int number = 0; number < path_count; ++number)
      client_options.paths.push_back(route(number));
    return client.emplace(client_options);
  }

  static int call(Request& request, Direction direction, Order order, std::uint8_t argument = 0,
                  std::size_t size = 0) {
    request.start(direction, std::array<std::uint8_t, 2>{order, argument}, size);
    return request.wait();
  }

  std::string stored() {
    const std::lock_guard lock{mutex};
    return store;
  }

  ServerOptions server_options;
  ClientOptions client_options;
  std::mutex mutex;
  std::string store;
  std::atomic<int> calls = 0;
  std::atomic<bool> is_stalling = true;
  std::optional<Server> server;
  std::optional<Client> client;

 private:
  class Steered : public Handler {
   public:
    explicit Steered(Rtrs& test) : test_{test} {}

    int handle(const IncomingRequest& request) override {
      ++test_.calls;
      const auto [order, argument] = std::pair{request.message[0], request.message[1]};
      const bool is_read = request.direction == Direction::kRead;
      if (order == kFail) return argument;
      if (order == kThrow) throw int{argument};
      if (order == kFill) {
        if (is_read) std::ranges::fill(request.data, argument);
        return std::ranges::count(request.data, argument) == std::ssize(request.data) ? 0 : EILSEQ;
      }
      if (order == kStall) eventually([this] { return !test_.is_stalling; });
      const std::lock_guard lock{test_.mutex};
      if (is_read) {
        test_.store.copy(reinterpret_cast<char*>(request.data.data()), request.data.size());
      } else {
        test_.store.assign(request.data.begin(), request.data.end());
      }
      return 0;
    }

   private:
    Rtrs& test_;
  };
};

}  // namespace softhca::rtrs
