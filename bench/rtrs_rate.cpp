// Measures RTRS alone, with a handler that does nothing. bench/block runs it.
//
// Usage: rtrs_rate serve
//        rtrs_rate ADDRESS read|write BYTES DEPTH SECONDS
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "softhca/rtrs/client.hpp"
#include "softhca/rtrs/server.hpp"

namespace {

namespace rtrs = softhca::rtrs;
using Clock = std::chrono::steady_clock;

constexpr std::uint16_t kPort = 1235;

struct Idler : rtrs::Handler {
  int handle(const rtrs::IncomingRequest& /*request*/) override { return 0; }
};

void serve() {
  const rtrs::Server server{{.listen = {rtrs::Address::parse("0.0.0.0", kPort)}},
                            [](const std::string&) { return std::make_unique<Idler>(); }};
  std::fputs("serving\n", stderr);
  pause();
}

void measure(const std::string& address, rtrs::Direction direction, std::size_t size,
             std::size_t depth, std::chrono::duration<double> duration) {
  rtrs::Client client{{.session_name = "rate-" + std::to_string(getpid()),
                       .paths = {rtrs::Route::parse(address, kPort)}}};
  if (depth == 0 || depth > client.max_requests()) throw rtrs::Error{EINVAL, "bad depth"};
  const std::uint8_t message[32] = {};  // As long as that of a block request.
  std::vector<rtrs::Request> requests;
  std::vector<Clock::time_point> started(depth);
  requests.reserve(depth);
  while (requests.size() < depth) requests.push_back(client.acquire());

  std::vector<float> latencies_us;
  const Clock::time_point start = Clock::now();
  for (std::size_t count = 0;; ++count) {
    const std::size_t slot = count % depth;
    if (requests[slot].wait() != 0) throw rtrs::Error{EIO, "a request failed"};
    const Clock::time_point now = Clock::now();
    if (count >= depth) {
      latencies_us.push_back(std::chrono::duration<float, std::micro>{now - started[slot]}.count());
      if (now - start >= duration) break;
    }
    started[slot] = now;
    requests[slot].start(direction, message, size);
  }
  const double seconds = std::chrono::duration<double>{Clock::now() - start}.count();

  std::ranges::sort(latencies_us);
  const std::size_t count = latencies_us.size();
  std::printf("{\"rate\": %.0f, \"median_us\": %.2f, \"p99_us\": %.2f}\n",
              static_cast<double>(count) / seconds, latencies_us[count / 2],
              latencies_us[count * 99 / 100]);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words{argv + 1, argv + argc};
  if (words.size() == 1 && words[0] == "serve") {
    serve();
  } else if (words.size() == 5 && (words[1] == "read" || words[1] == "write")) {
    measure(words[0], words[1] == "read" ? rtrs::Direction::kRead : rtrs::Direction::kWrite,
            std::stoul(words[2]), std::stoul(words[3]),
            std::chrono::duration<double>{std::stod(words[4])});
  } else {
    std::fputs("Usage: rtrs_rate serve | ADDRESS read|write BYTES DEPTH SECONDS\n", stderr);
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rtrs_rate: %s\n", error.what());
  return 1;
}
