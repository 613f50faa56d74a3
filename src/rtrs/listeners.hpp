#pragma once

#include "rtrs/reactor.hpp"

namespace softhca::rtrs {

/// The ids on which a server listens. One that loses its device or its address is made again once
/// that is back.
class Listeners {
 public:
  Listeners(Reactor& reactor, Log log) : reactor_{reactor}, log_{std::move(log)} {}

  /// Listens, or throws an Error.
  void add(const Address& address);
  /// Those that are listened on now, with the ports that were chosen for port 0.
  std::vector<Address> addresses() const;

  void handle(const CmEvent& event);
  /// Tries once to listen again on each address that has been lost. No event tells of its return.
  void restore();

 private:
  struct Listener {
    Address address;
    /// Null while the address is lost.
    Owned<rdma_cm_id> id;
  };

  Reactor& reactor_;
  Log log_;
  std::vector<Listener> listeners_;
};

}  // namespace softhca::rtrs
