#pragma once

#include "base/bytes.hpp"
#include "base/cause.hpp"

namespace softhca::transport {

/// Puts the data of RDMA writes into memory in an order of its own. A shard has none unless the
/// user has asked for that.
class Placer {
 public:
  virtual ~Placer() = default;

  /// All of `data` is in place when this returns. `ends_message` is false if more will follow.
  virtual Checked<> place(std::uint8_t* memory, Bytes data, bool ends_message) = 0;
};

}  // namespace softhca::transport
