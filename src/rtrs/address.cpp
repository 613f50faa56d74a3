#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "rtrs/text.hpp"
#include "softhca/rtrs/common.hpp"

namespace softhca::rtrs {
namespace {

std::uint16_t parse_port(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc{} || end != text.end()) {
    throw Error{EINVAL, printable(text) + " is not a port number"};
  }
  return port;
}

Address look_up(const std::string& host) {
  // The resolver would take "10.1" for 10.0.0.1, and ask a name server about "10.0.0.256".
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  in_addr ignored{};
  if (numeric && inet_pton(AF_INET, host.c_str(), &ignored) != 1) {
    throw Error{EINVAL, printable(host) + " is not an IP address"};
  }
  const bool is_name = host.find_first_of(":/, ") == std::string::npos;
  const addrinfo hints{.ai_flags = is_name ? 0 : AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    throw Error{EINVAL, printable(host) + " is neither an IP address nor a known host (" +
                            gai_strerror(error) + ")"};
  }
  const Address address{*found->ai_addr};
  freeaddrinfo(found);
  return address;
}

}  // namespace

Address::Address(const sockaddr& address) {
  std::memcpy(&storage_, &address,
              address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
  if (family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&storage_.sin6_addr)) {
    const sockaddr_in plain{.sin_family = AF_INET,
                            .sin_port = storage_.sin6_port,
                            .sin_addr = {storage_.sin6_addr.s6_addr32[3]}};
    storage_ = {};
    std::memcpy(&storage_, &plain, sizeof plain);
  }
}

Address Address::parse(std::string_view text, std::uint16_t default_port) {
  if (text.starts_with("ip:")) text.remove_prefix(3);
  std::uint16_t port = default_port;
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos &&
      (text.find(':') == colon || text.substr(0, colon).ends_with(']'))) {
    port = parse_port(text.substr(colon + 1));
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  return look_up(std::string{text}).with_port(port);
}

Address Address::with_port(std::uint16_t port) const {
  Address copy = *this;
  copy.storage_.sin6_port = htons(port);
  return copy;
}

std::span<const std::uint8_t> Address::bytes() const {
  if (family() == AF_INET6) return storage_.sin6_addr.s6_addr;
  return {reinterpret_cast<const std::uint8_t*>(&storage_) + offsetof(sockaddr_in, sin_addr), 4};
}

std::string Address::host() const {
  char text[INET6_ADDRSTRLEN + IF_NAMESIZE] = "";
  getnameinfo(get(), sizeof storage_, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
  return text;
}

std::string Address::to_string() const {
  if (port() == 0) return host();
  return (family() == AF_INET6 ? "[" + host() + "]" : host()) + ":" + std::to_string(port());
}

bool Address::operator==(const Address& other) const {
  return port() == other.port() && std::ranges::equal(bytes(), other.bytes());
}

Route Route::parse(std::string_view text, std::uint16_t default_port) {
  const std::size_t separator = text.find_first_of(",@");
  if (separator == std::string_view::npos) {
    return {.destination = Address::parse(text, default_port)};
  }
  const Route route{Address::parse(text.substr(0, separator), 0),
                    Address::parse(text.substr(separator + 1), default_port)};
  if (route.source->port() != 0) {
    throw Error{EINVAL, "the source in " + printable(text) + " cannot have a port"};
  }
  if (route.source->family() != route.destination.family()) {
    throw Error{EINVAL, printable(text) + " mixes IPv4 and IPv6"};
  }
  return route;
}

std::string Route::to_string() const {
  return (source ? source->to_string() + "," : "") + destination.to_string();
}

}  // namespace softhca::rtrs
