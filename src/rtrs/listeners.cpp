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
  throw failure_to("open the UDP port to " + what, error);
}

Owned<rdma_cm_id> listen_on(Reactor& reactor, const Address& address) {
  constexpr int kBacklog = 128;
  Owned<rdma_cm_id> id = reactor.create_id();
  const std::string what = "listen on " + address.to_string();
  int enabled = 1;
  if (address.family() == AF_INET6) {
    must(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &enabled, sizeof enabled),
         what);
  }
  must(rdma_bind_addr(id.get(), const_cast<sockaddr*>(address.get())), what);
  require_other_hosts(*id, what);
  must(rdma_listen(id.get(), kBacklog), what);
  return id;
}

}  // namespace

void Listeners::add(const Address& address) {
  Owned<rdma_cm_id> id = listen_on(reactor_, address);
  const Address bound{*rdma_get_local_addr(id.get())};
  listeners_.push_back({bound, std::move(id)});
}

std::vector<Address> Listeners::addresses() const {
  std::vector<Address> addresses;
  for (const Listener& listener : listeners_) {
    if (listener.id) addresses.push_back(listener.address);
  }
  return addresses;
}

void Listeners::handle(const CmEvent& event) {
  const bool is_removal = event.type == RDMA_CM_EVENT_DEVICE_REMOVAL;
  if (!is_removal && event.type != RDMA_CM_EVENT_ADDR_CHANGE) return;
  for (Listener& listener : listeners_) {
    if (listener.id.get() != event.id) continue;
    // The kernel cannot finish removing a device until its listeners are gone.
    listener.id.reset();
    if (!log_) continue;
    log_("no longer listening on " + listener.address.to_string() + ": " +
         (is_removal ? "its device has been removed" : "the address has left its device"));
  }
}

void Listeners::restore() {
  for (Listener& listener : listeners_) {
    if (listener.id) continue;
    try {
      listener.id = listen_on(reactor_, listener.address);
    } catch (const Error&) {
      continue;  // Not back yet, and the log has said why it is missing.
    }
    if (log_) log_("listening on " + listener.address.to_string() + " again");
  }
}

}  // namespace softhca::rtrs
