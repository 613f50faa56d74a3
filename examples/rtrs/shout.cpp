// A server that returns a message in capitals, and a client with two paths to it.
// Run it with: softhca run -- ./shout
#include <algorithm>
#include <cctype>
#include <iostream>

#include "softhca/rtrs/client.hpp"
#include "softhca/rtrs/server.hpp"

namespace rtrs = softhca::rtrs;

struct Shouter : rtrs::Handler {
  int handle(const rtrs::IncomingRequest& request) override {
    if (request.data.size() != request.message.size()) return EINVAL;
    std::ranges::transform(request.message, request.data.begin(),
                           [](std::uint8_t letter) { return std::toupper(letter); });
    return 0;
  }
};

int main() try {
  const rtrs::Server server{{.listen = {rtrs::Address::parse("0.0.0.0", 0)}},
                            [](const std::string&) { return std::make_unique<Shouter>(); }};
  const std::uint16_t port = server.addresses().front().port();

  rtrs::Client client{
      {.session_name = "example",
       .paths = {rtrs::Route::parse("127.0.0.1", port), rtrs::Route::parse("127.0.0.2", port)}}};

  const std::uint8_t message[] = {'h', 'e', 'l', 'l', 'o'};
  rtrs::Request request = client.acquire();
  request.start(rtrs::Direction::kRead, message, sizeof message);
  if (const int error = request.wait()) throw std::system_error{error, std::generic_category()};

  const auto reply = request.buffer().first(sizeof message);
  std::cout << std::string{reply.begin(), reply.end()} << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "shout: " << error.what() << '\n';
  return 1;
}
