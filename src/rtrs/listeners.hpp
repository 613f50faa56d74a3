#pragma once

#include "rtrs/reactor.hpp"

namespace softhca::rtrs {

/// The rdma_cm ids on which a server listens. Their events go to the reactor.
class Listeners {
 public:
  /// Throws an Error.
  void add(Reactor& reactor, const Address& address);
  void remove(const rdma_cm_id* id);
  std::vector<Address> addresses() const;

 private:
  std::vector<Owned<rdma_cm_id>> ids_;
};

}  // namespace softhca::rtrs
