#pragma once

#include "core/base/quantities.hpp"
#include "softhca/rtrs/common.hpp"

namespace softhca::block {

/// A range of addresses.
class Subnet {
 public:
  /// Takes "192.0.2.0/24", "2001:db8::/32" or a single address.
  static Parsed<Subnet> parse(std::string_view text);

  bool contains(const rtrs::Address& address) const;
  std::string to_string() const;

 private:
  Subnet(const rtrs::Address& base, unsigned prefix) : base_{base}, prefix_{prefix} {}

  rtrs::Address base_;
  unsigned prefix_;
};

}  // namespace softhca::block
