#include "block/subnet.hpp"

#include <arpa/inet.h>

#include <charconv>

#include "core/base/words.hpp"

namespace softhca::block {

Parsed<Subnet> Subnet::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  // Who may connect must not hang on what a name server says.
  const std::string host{text.substr(0, slash)};
  in6_addr ignored{};
  if (inet_pton(AF_INET, host.c_str(), &ignored) != 1 &&
      inet_pton(AF_INET6, host.c_str(), &ignored) != 1) {
    return tl::unexpected{quote_word(text) + " is not a network such as 192.0.2.0/24"};
  }
  const auto base = rtrs::Address::parse(host, 0);
  const auto bits = static_cast<unsigned>(base.bytes().size() * 8);
  if (slash == std::string_view::npos) return Subnet{base, bits};

  unsigned prefix = 0;
  const auto [end, error] = std::from_chars(text.begin() + slash + 1, text.end(), prefix);
  if (error != std::errc{} || end != text.end() || prefix > bits) {
    return tl::unexpected{"the prefix length in " + quote_word(text) + " must be from 0 to " +
                          std::to_string(bits)};
  }
  return Subnet{base, prefix};
}

bool Subnet::contains(const rtrs::Address& address) const {
  if (address.family() != base_.family()) return false;
  for (unsigned bit = 0; bit < prefix_; ++bit) {
    if (((address.bytes()[bit / 8] ^ base_.bytes()[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
  }
  return true;
}

std::string Subnet::to_string() const { return base_.host() + "/" + std::to_string(prefix_); }

}  // namespace softhca::block
