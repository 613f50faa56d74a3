#include "rtrs/listeners.hpp"

namespace softhca::rtrs {
namespace {

/// softhca lets an id listen for the clients on its own host even if other hosts cannot reach it,
/// unless it is asked with this option. Linux knows no such option, and no such listener.
void require_other_hosts(rdma_cm_id& id, const std::string& what) {
  constexpr int kSofthcaLevel = 0x5348;
  constexpr int kRequireOtherHosts = 0;
  int enabled = 1;
  if (rdma_set_option(&id, kSofthcaLevel, kRequireOtherHosts, &enabled, sizeof enabled) == 0)
    return;
  const int error = errno;
  if (error == ENOSYS) return;
  const std::string deaf = "cannot " + what + ": other hosts would not be heard, as ";
  if (error == ENETUNREACH) throw Error{error, deaf + "--link or --netdev rules out its interface"};
  if (error == EADDRINUSE) throw Error{error, deaf + "the UDP port is taken; see --port"};
  throw failure_to(("open the UDP port to " + what).c_str(), error);
}

}  // namespace

void Listeners::add(Reactor& reactor, const Address& address) {
  constexpr int kBacklog = 128;
  Owned<rdma_cm_id> id = reactor.create_id(nullptr);
  const std::string what = "listen on " + address.to_string();
  int enabled = 1;
  if (address.family() == AF_INET6) {
    must(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &enabled, sizeof enabled),
         what.c_str());
  }
  must(rdma_bind_addr(id.get(), const_cast<sockaddr*>(address.get())), what.c_str());
  require_other_hosts(*id, what);
  must(rdma_listen(id.get(), kBacklog), what.c_str());
  ids_.push_back(std::move(id));
}

void Listeners::remove(const rdma_cm_id* id) {
  std::erase_if(ids_, [&](const auto& listener) { return listener.get() == id; });
}

std::vector<Address> Listeners::addresses() const {
  std::vector<Address> addresses;
  addresses.reserve(ids_.size());
  for (const auto& listener : ids_) addresses.emplace_back(*rdma_get_local_addr(&*listener));
  return addresses;
}

}  // namespace softhca::rtrs
