#pragma once

#include "core/memory/dma_engine.hpp"

namespace softhca::transport {

/// Puts the data of RDMA writes into memory in an order of its own. A shard has none unless the
/// user has asked for that.
class Placer {
 public:
  virtual ~Placer() = default;

  /// `rest` is what remains of the message, and `data` begins it. All of `data` is in place when
  /// this returns true. After a failure, DmaEngine::cause() says why.
  virtual bool place(DmaEngine& dma, const Access& rest, Bytes data) = 0;
};

}  // namespace softhca::transport
